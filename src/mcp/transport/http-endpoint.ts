import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { type HttpRequest, sendHttpRequest } from '../../platform/http-client.ts';
import { findMember, parseBytes } from '../jsonrpc/json-bytes.ts';
import {
  createErrorResponse,
  findStringParam,
  isRequest,
  type Message,
  parseMessage,
  type RequestId,
  type RpcResponse,
  replaceId,
} from '../jsonrpc/message.ts';
import { readBody } from './http-streams.ts';
import type { UrlTarget } from './upstream.ts';

/** A refreshed token may still require a login, and that login a wider scope. */
const maxRenewals = 2;

/** A server's URL, with the user's headers and credentials. */
export class HttpEndpoint {
  readonly #url: URL;
  readonly #target: UrlTarget;
  readonly #onRenewed: () => void;
  #authorization: string | undefined;

  constructor(target: UrlTarget, onRenewed: () => void) {
    this.#url = new URL(target.url);
    this.#target = target;
    this.#onRenewed = onRenewed;
  }

  /** For error messages. The rest of the URL may contain a key. */
  get host(): string {
    return this.#url.host;
  }

  async send(request: HttpRequest, isBackground: boolean): Promise<IncomingMessage> {
    const headers = { ...request.headers };
    for (const [name, value] of Object.entries(this.#target.headers ?? {})) headers[name.toLowerCase()] = value;
    const { credentials } = this.#target;
    if (!credentials || headers.authorization) return sendHttpRequest(this.#url, { ...request, headers });
    for (let renewalCount = 0; ; renewalCount++) {
      const authorization = await credentials.getAuthorization();
      if (this.#authorization && this.#authorization !== authorization) this.#onRenewed();
      this.#authorization = authorization;
      const response = await sendHttpRequest(this.#url, {
        ...request,
        headers: { ...headers, ...(authorization && { authorization }) },
      });
      const {
        statusCode: status = 0,
        headers: { 'www-authenticate': header },
      } = response;
      if ((status !== 401 && status !== 403) || renewalCount === maxRenewals) return response;
      const isRenewed = await credentials
        .renew({ status, header, rejectedAuthorization: authorization, isBackground })
        .catch((error) => {
          response.resume();
          throw error;
        });
      if (!isRenewed) return response;
      response.resume();
    }
  }

  /** Converts an HTTP error to a JSON-RPC error. Uses the server's JSON-RPC error if the body contains one. */
  async readErrorResponse(response: IncomingMessage, id: RequestId | undefined): Promise<RpcResponse> {
    const { statusCode: status, statusMessage, headers } = response;
    const body = parseMessage(await readBody(response), { status, headers });
    if (body.fields.has('jsonrpc') && body.fields.has('error') && body.fields.has('id')) {
      return (id === undefined || body.id === id ? body : replaceId(body, id)) as RpcResponse;
    }
    const detail = /^(application\/json|text\/plain)/.test(headers['content-type'] ?? '')
      ? body.bytes.toString('utf8', 0, 200).trim()
      : '';
    const hint = status === 401 ? 'Check the configured headers, or log in with `speculate auth`.' : '';
    const redirectHint = headers.location ? `Redirect target: ${headers.location.replace(/\?.*/, '')}` : '';
    const text = [`${this.host} responded with HTTP ${status} ${statusMessage}.`, detail, hint, redirectHint]
      .filter(Boolean)
      .join(' ');
    return { ...createErrorResponse(id, text), status, headers };
  }
}

export function isSuccessStatus({ statusCode = 0 }: IncomingMessage): boolean {
  return statusCode >= 200 && statusCode < 300;
}

/** Whether the server rejected the session id, and therefore did not execute the request. */
export function isSessionExpired({ status, bytes }: Message): boolean {
  // The specification requires 404, but servers based on the SDK's examples respond with 400.
  return status === 404
    ? !bytes.includes('-32601')
    : status === 400 && /(invalid|no valid|unknown) session|session not found/i.test(String(bytes));
}

/** The state of a session-based connection, recorded so that an expired session can be restored. */
export class UpstreamSession {
  id: string | undefined;
  #protocolVersion: string | undefined;
  /** The headers of an HTTP client's latest message, for GET and DELETE requests. */
  #clientHeaders: IncomingHttpHeaders | undefined;
  readonly #setupMessages = new Map<string, Message>();

  /** The client's messages that established the session's state, in order. */
  get setupMessages(): Message[] {
    return [...this.#setupMessages.values()];
  }

  getHeaders(clientHeaders = this.#clientHeaders): OutgoingHttpHeaders {
    return {
      ...(this.#protocolVersion && { 'mcp-protocol-version': this.#protocolVersion }),
      ...clientHeaders,
      ...(this.id && { 'mcp-session-id': this.id }),
    };
  }

  recordMessage(message: Message): void {
    this.#clientHeaders = message.headers;
    const { method = '' } = message;
    if (method === 'initialize') this.#setupMessages.clear();
    if (['initialize', 'notifications/initialized', 'logging/setLevel'].includes(method))
      this.#setupMessages.set(method, message);
    else if (isRequest(message) && /^resources\/(un)?subscribe$/.test(method)) {
      const key = `resource ${findStringParam(message, 'uri')}`;
      if (method === 'resources/subscribe') this.#setupMessages.set(key, message);
      else this.#setupMessages.delete(key);
    }
  }

  recordInitializeResponse(response: Message): void {
    const version = parseBytes(findMember(response.fields.get('result'), 'protocolVersion'));
    if (typeof version === 'string') this.#protocolVersion = version;
  }
}
