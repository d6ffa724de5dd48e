import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { describeHttpError } from '../../platform/http-client.ts';
import { withTimeout } from '../../util/async.ts';
import { applyBackpressure } from '../jsonrpc/framing.ts';
import {
  createErrorResponse,
  createRequest,
  errorCodes,
  findCancelledId,
  findErrorCode,
  findStatelessVersion,
  isRequest,
  isResponse,
  type Message,
  parseMessage,
  type RequestId,
  type RpcRequest,
  type RpcResponse,
  replaceId,
} from '../jsonrpc/message.ts';
import { getRequestContext, serializeParams } from '../jsonrpc/request-context.ts';
import { fetchAllTools, getResponseError } from '../tools.ts';
import { HttpEndpoint, isSessionExpired, isSuccessStatus, UpstreamSession } from './http-endpoint.ts';
import { isEventStream, MessageTooLargeError, readBody, readEvents, type StreamPosition } from './http-streams.ts';
import { MirroredHeaders } from './mirrored-headers.ts';
import type { Upstream, UpstreamEvents, UrlTarget } from './upstream.ts';

const defaultRetryMs = 1000;
const maxRetryMs = 60_000;
/** The maximum number of consecutive resumptions of a response stream without a new event. */
const maxIdleResumes = 5;
const httpCloseTimeoutMs = 1000;
const setupRequestId = '"speculate-setup"';
/** Allocated once, because every response stream ends with this value and capturing a stack trace is slow. */
const missingResponseError = new Error('the HTTP response contained no JSON-RPC response');

/** One outgoing message and the handler for its response. */
interface HttpExchange {
  message: Message;
  isBackground: boolean;
  signal: AbortSignal;
  onResponse(rpcResponse: RpcResponse): void;
}

/** Streamable HTTP, session-based or stateless. Retries only requests that the server rejected without executing. */
export class HttpUpstream implements Upstream {
  readonly #events: UpstreamEvents;
  readonly #endpoint: HttpEndpoint;
  readonly #session = new UpstreamSession();
  readonly #mirroredHeaders = new MirroredHeaders();
  readonly #openRequests = new Map<RequestId, { request: RpcRequest; controller: AbortController }>();
  #listenController = new AbortController();
  /** Requests are sent concurrently, so those that follow a handshake must wait for its completion. */
  #handshake: Promise<unknown> = Promise.resolve();
  #sessionRenewal: { expiredSessionId: string; done: Promise<void> } | undefined;

  constructor(target: UrlTarget, events: UpstreamEvents) {
    this.#events = events;
    this.#endpoint = new HttpEndpoint(target, events.onRenewed);
  }

  send(message: Message, isBackground = false): void {
    const cancelledRequest = this.#openRequests.get(findCancelledId(message) ?? '');
    cancelledRequest?.controller.abort();
    // In the stateless protocol, closing the response cancels the request.
    if (cancelledRequest && findStatelessVersion(cancelledRequest.request)) return;
    if (!isBackground) this.#session.recordMessage(message);
    // A server may wait for the response to a server request before completing the handshake.
    const delivery = this.#deliverMessage(message, isBackground, isResponse(message) ? undefined : this.#handshake);
    if (message.method === 'initialize') this.#handshake = delivery;
    if (message.method === 'notifications/initialized')
      this.#handshake = delivery.then(() => void this.#listenToSessionStream());
  }

  async close(): Promise<void> {
    this.#listenController.abort();
    for (const { controller } of this.#openRequests.values()) controller.abort();
    if (!this.#session.id) return;
    const signal = AbortSignal.timeout(httpCloseTimeoutMs);
    const deleteRequest = { method: 'DELETE', headers: this.#session.getHeaders(), signal };
    this.#session.id = undefined;
    await withTimeout(
      httpCloseTimeoutMs,
      this.#endpoint.send(deleteRequest, true).then(
        (response) => response.resume(),
        () => {},
      ),
    );
  }

  async #deliverMessage(
    message: Message,
    isBackground: boolean,
    handshake: Promise<unknown> | undefined,
  ): Promise<void> {
    const controller = new AbortController();
    const id = isRequest(message) ? message.id : undefined;
    if (isRequest(message)) this.#openRequests.set(message.id, { request: message, controller });
    const removeOpenRequest = () =>
      id && this.#openRequests.get(id)?.controller === controller && this.#openRequests.delete(id);
    const onResponse = (rpcResponse: RpcResponse) => {
      removeOpenRequest();
      if (controller.signal.aborted) return;
      if (id !== undefined || message.fields.size === 0) this.#events.onMessage(rpcResponse);
      else if (!isBackground) console.error(`speculate: ${getResponseError(rpcResponse)}`);
    };
    try {
      await handshake;
      const { signal } = controller;
      const errorResponse = await this.#postWithRecovery({ message, isBackground, signal, onResponse });
      if (errorResponse) onResponse(errorResponse);
    } catch (error) {
      onResponse(createErrorResponse(id, `The request to ${this.#endpoint.host} failed: ${describeHttpError(error)}`));
    }
    removeOpenRequest();
  }

  async #postWithRecovery(exchange: HttpExchange): Promise<RpcResponse | undefined> {
    const { message } = exchange;
    const sessionId = this.#session.id;
    const errorResponse = await this.#postMessage(exchange);
    if (!errorResponse || !isRequest(message) || message.method === 'initialize') return errorResponse;
    if (sessionId && isSessionExpired(errorResponse)) await this.#renewSession(sessionId, exchange);
    else if (
      findErrorCode(errorResponse) !== errorCodes.headerMismatch ||
      !(await this.#refreshHeaderMappings(exchange))
    )
      return errorResponse;
    return this.#postMessage(exchange);
  }

  /** Returns the server's error for an HTTP error status, or undefined when the exchange is complete. */
  async #postMessage(exchange: HttpExchange): Promise<RpcResponse | undefined> {
    const { message, isBackground, signal } = exchange;
    const headers = {
      ...this.#createHeaders(exchange),
      accept: 'application/json, text/event-stream',
      'content-type': 'application/json',
    };
    let response = await this.#endpoint.send({ method: 'POST', headers, body: message.bytes, signal }, isBackground);
    if (!isSuccessStatus(response))
      return this.#endpoint.readErrorResponse(response, isRequest(message) ? message.id : undefined);
    if (message.method === 'initialize') this.#session.id = response.headers['mcp-session-id']?.toString();
    const onMessage = (serverMessage: Message) => this.#events.onMessage(serverMessage);
    if (!isRequest(message)) return void (await this.#readServerMessages(response, {}, onMessage));

    const position: StreamPosition = {};
    for (let idleResumeCount = 0; ; idleResumeCount++) {
      const previousEventId = position.lastEventId;
      const streamError = await this.#readRpcResponse(response, position, exchange);
      if (!streamError) return undefined;
      if (position.lastEventId !== previousEventId) idleResumeCount = 0;
      if (!position.lastEventId || streamError instanceof MessageTooLargeError || idleResumeCount === maxIdleResumes)
        throw streamError;
      await sleep(Math.min(position.retryMs ?? defaultRetryMs, maxRetryMs), undefined, { signal });
      response = await this.#openEventStream(position, signal);
    }
  }

  /** Resolves with undefined at the JSON-RPC response, or with the error that ended the stream before one. */
  #readRpcResponse(response: IncomingMessage, position: StreamPosition, exchange: HttpExchange): Promise<unknown> {
    const { message, onResponse } = exchange;
    return new Promise((resolve) => {
      const onMessage = (serverMessage: Message) => {
        // A response on this stream belongs to this request, even if the server altered the id.
        if (serverMessage.method !== undefined) return this.#events.onMessage(serverMessage, message.id);
        let rpcResponse = (
          serverMessage.id === message.id ? serverMessage : replaceId(serverMessage, message.id as RequestId)
        ) as RpcResponse;
        if (!isResponse(rpcResponse)) return;
        if (message.method === 'initialize') this.#session.recordInitializeResponse(rpcResponse);
        if (message.method === 'tools/list' && findStatelessVersion(message)) {
          const filteredResponse = this.#mirroredHeaders.recordToolList(rpcResponse);
          // An HTTP client filters invalid tools itself.
          if (!message.headers) rpcResponse = filteredResponse;
        }
        onResponse(rpcResponse);
        resolve(undefined);
        // A server that leaves the stream open would otherwise leak one connection per call.
        if (!response.complete) setTimeout(() => response.complete || response.destroy(), httpCloseTimeoutMs).unref();
      };
      this.#readServerMessages(response, position, onMessage).then(() => resolve(missingResponseError), resolve);
    });
  }

  async #readServerMessages(
    response: IncomingMessage,
    position: StreamPosition,
    onMessage: (message: Message) => void,
  ): Promise<void> {
    const onData = (bytes: Buffer) =>
      /^\s*[[{]/.test(bytes.toString('latin1', 0, 256)) && onMessage(parseMessage(bytes));
    const pendingRead = isEventStream(response)
      ? readEvents(response, position, onData)
      : readBody(response).then(onData);
    applyBackpressure(response, this.#events.getBackpressure);
    await pendingRead.catch((error) => {
      response.destroy();
      throw error;
    });
  }

  #createHeaders({ message, isBackground }: HttpExchange): OutgoingHttpHeaders {
    if (message.method === 'initialize' && !findStatelessVersion(message)) return { ...message.headers };
    const mirroredHeaders = isBackground || !message.headers ? this.#mirroredHeaders.createHeaders(message) : {};
    return { ...this.#session.getHeaders(message.headers), ...mirroredHeaders };
  }

  #openEventStream({ lastEventId }: StreamPosition, signal: AbortSignal): Promise<IncomingMessage> {
    const headers = {
      ...this.#session.getHeaders(),
      accept: 'text/event-stream',
      ...(lastEventId && { 'last-event-id': lastEventId }),
    };
    return this.#endpoint.send({ method: 'GET', headers, signal }, true);
  }

  /** Keeps the session's GET stream open, unless the server does not support one. */
  async #listenToSessionStream(): Promise<void> {
    this.#listenController.abort();
    this.#listenController = new AbortController();
    const { signal } = this.#listenController;
    const position: StreamPosition = {};
    for (let failureCount = 0; !signal.aborted; failureCount++) {
      try {
        const response = await this.#openEventStream(position, signal);
        if (isSuccessStatus(response) && isEventStream(response)) {
          failureCount = 0;
          await this.#readServerMessages(response, position, (message) => this.#events.onMessage(message));
        } else if ((response.resume().statusCode ?? 0) < 500 && response.statusCode !== 409) return;
      } catch {
        // The next iteration retries, and a real call reports an unreachable server.
      }
      const delayMs = Math.max(100, position.retryMs ?? defaultRetryMs) * 2 ** failureCount;
      await sleep(Math.min(delayMs, maxRetryMs), undefined, { ref: false });
    }
  }

  /** All requests that failed with `expiredSessionId` share one new handshake. */
  #renewSession(expiredSessionId: string, { message: { headers }, isBackground }: HttpExchange): Promise<void> {
    if (this.#sessionRenewal?.expiredSessionId === expiredSessionId) return this.#sessionRenewal.done;
    const replaySetup = async () => {
      for (const setupMessage of this.#session.setupMessages) {
        const request = { ...replaceId(setupMessage, setupRequestId), headers };
        const rpcResponse = await this.#sendAndWait(request, isBackground);
        if (setupMessage.method === 'initialize' && !rpcResponse?.fields.has('result'))
          throw new Error('the session expired, and the server rejected a new one');
      }
      void this.#listenToSessionStream();
      this.#events.onRenewed();
    };
    const done = replaySetup();
    this.#sessionRenewal = { expiredSessionId, done };
    this.#handshake = done.catch(() => {
      this.#sessionRenewal = undefined;
    });
    return done;
  }

  /** Lists the tools again, and returns whether the call's headers now differ from the rejected ones. */
  async #refreshHeaderMappings({ message, isBackground }: HttpExchange): Promise<boolean> {
    if (message.method !== 'tools/call' || message.headers) return false;
    const rejectedHeaders = JSON.stringify(this.#mirroredHeaders.createHeaders(message));
    const createListRequest = (params: object) =>
      createRequest(setupRequestId, 'tools/list', serializeParams(getRequestContext(message), params));
    await fetchAllTools(
      (params) => this.#sendAndWait(createListRequest(params), isBackground) as Promise<RpcResponse>,
    ).catch(() => {});
    return JSON.stringify(this.#mirroredHeaders.createHeaders(message)) !== rejectedHeaders;
  }

  async #sendAndWait(message: Message, isBackground: boolean): Promise<RpcResponse | undefined> {
    let receivedResponse: RpcResponse | undefined;
    const onResponse = (rpcResponse: RpcResponse) => {
      receivedResponse = rpcResponse;
    };
    const signal = AbortSignal.timeout(maxRetryMs);
    return (await this.#postMessage({ message, isBackground, signal, onResponse })) ?? receivedResponse;
  }
}
