import type { ServerResponse } from 'node:http';
import { findMember } from '../jsonrpc/json-bytes.ts';
import {
  createCancellation,
  createErrorResponse,
  errorCodes,
  findCancelledId,
  findErrorCode,
  findParam,
  findStatelessVersion,
  isRequest,
  isResponse,
  type Message,
  parseRequestId,
  type RequestId,
  type RpcRequest,
  type RpcResponse,
  replaceId,
  replaceMessagePart,
} from '../jsonrpc/message.ts';
import { type Interceptor, McpRelay } from '../relay.ts';
import { ResponseStream, writeJsonResponse } from './http-streams.ts';
import { hasStatelessVersion, MirroredHeaders } from './mirrored-headers.ts';
import type { UpstreamExit, UpstreamFactory } from './upstream.ts';

const subscriptionKey = 'io.modelcontextprotocol/subscriptionId';
const maxUndeliveredMessages = 100;
const badRequestCodes: unknown[] = [
  errorCodes.headerMismatch,
  errorCodes.missingCapability,
  errorCodes.unsupportedVersion,
];

export interface ChannelOptions {
  connect: UpstreamFactory;
  interceptor?: Interceptor;
  /** If the server uses stdio, the proxy enforces the rules of the HTTP transport. */
  isStdioServer: boolean;
}

interface PendingRequest {
  request: RpcRequest;
  stream: ResponseStream;
}

/** One connection to the server, for one session or for all clients without a session. */
export class HttpChannel {
  /** Set when the channel is assigned to a session. */
  sessionId: string | undefined;
  readonly #relay: McpRelay;
  readonly #isStdioServer: boolean;
  readonly #mirroredHeaders = new MirroredHeaders();
  /** Keyed by the id that is sent to the server. */
  readonly #pendingRequests = new Map<RequestId, PendingRequest>();
  #sessionStream: ResponseStream | undefined;
  #undeliveredMessages: Message[] = [];
  #hasSucceeded = false;
  /** After a request is abandoned, its late response could be mistaken for that of a new request with the same id. */
  #hasAbandonedRequest = false;
  #aliasCount = 0;

  constructor({ connect, interceptor, isStdioServer }: ChannelOptions, onEnded: (exitStatus: UpstreamExit) => void) {
    this.#isStdioServer = isStdioServer;
    const getBackpressure = () => this.#listStreams().find((stream) => stream.backpressure)?.backpressure;
    this.#relay = new McpRelay(
      connect,
      { onMessage: (message, causeId) => this.#sendToClient(message, causeId), onEnded, getBackpressure },
      interceptor,
    );
  }

  get isBusy(): boolean {
    return this.#pendingRequests.size > 0;
  }

  /** Whether no request has succeeded or is pending, so that a session can still begin on this channel. */
  get isUnused(): boolean {
    return !this.#hasSucceeded && !this.isBusy;
  }

  handlePost(message: Message, response: ServerResponse): void {
    if (!isRequest(message)) {
      const cancelledRequestId = findCancelledId(message);
      // Without a session, an id does not identify the client whose request is cancelled.
      if (cancelledRequestId === undefined || this.sessionId) this.#relay.handleClientMessage(message);
      if (cancelledRequestId !== undefined && this.sessionId)
        this.#removePendingRequest(cancelledRequestId)?.stream.openEventStream().end();
      return void response.writeHead(202).end();
    }
    const validationError = this.#validateRequest(message);
    if (validationError) return void writeJsonResponse(response, 400, validationError);
    const needsAlias = this.#pendingRequests.has(message.id) || (this.#hasAbandonedRequest && !this.sessionId);
    const id = needsAlias ? `"alias-${++this.#aliasCount}"` : message.id;
    const stream = new ResponseStream(response, () => {
      if (this.#pendingRequests.get(id)?.stream !== stream) return;
      this.#removePendingRequest(id);
      this.#hasAbandonedRequest = true;
      // Streams are not resumable, so the response is undeliverable. In a session, only the client may cancel.
      if (!this.sessionId) this.#relay.handleClientMessage(createCancellation(id, message.headers));
    });
    this.#pendingRequests.set(id, { request: message, stream });
    this.#relay.handleClientMessage(needsAlias ? replaceId(message, id) : message);
  }

  /** Opens the session's GET stream, replacing any previous one. */
  openSessionStream(response: ServerResponse): void {
    this.#sessionStream?.end();
    const stream = new ResponseStream(response, () => {
      if (this.#sessionStream === stream) this.#sessionStream = undefined;
    });
    this.#sessionStream = stream;
    stream.openEventStream();
    for (const message of this.#undeliveredMessages.splice(0)) stream.send(message);
  }

  close(): Promise<void> {
    this.#sessionStream?.end();
    this.#sessionStream = undefined;
    for (const id of this.#pendingRequests.keys()) this.#sendResponse(createErrorResponse(id, 'The session has ended'));
    return this.#relay.close();
  }

  #validateRequest(request: RpcRequest): RpcResponse | undefined {
    // The first request fixes a stdio server's protocol version, here for all clients without a session.
    if (this.#isStdioServer && !this.sessionId && lacksRequiredMeta(request)) {
      const errorText = 'Without a session, _meta must contain the protocol version and the client capabilities';
      return createErrorResponse(request.id, errorText, errorCodes.invalidParams);
    }
    // An HTTP server also validates the headers, but does not receive the calls that are served from a prefetch.
    const header = this.#mirroredHeaders.findMismatch(request);
    if (!header) return undefined;
    const errorText = `The ${header} header is missing or does not match the body`;
    return createErrorResponse(request.id, errorText, errorCodes.headerMismatch);
  }

  #sendToClient(message: Message, causeId: RequestId | undefined): void {
    if (isResponse(message)) return void this.#sendResponse(message);
    const subscription = findParam(message, '_meta', subscriptionKey);
    const pendingRequest =
      this.#pendingRequests.get(causeId ?? parseRequestId(subscription) ?? '') ?? this.#findProbableCause(message);
    if (pendingRequest)
      pendingRequest.stream.send(replaceMessagePart(message, subscription, pendingRequest.request.id));
    else if (this.#sessionStream) this.#sessionStream.send(message);
    else if (this.sessionId)
      this.#undeliveredMessages = [...this.#undeliveredMessages.slice(1 - maxUndeliveredMessages), message];
  }

  /** On stdio, a message does not name its request. Without a session, a message must not reach another client. */
  #findProbableCause(message: Message): PendingRequest | undefined {
    const token = parseRequestId(findParam(message, 'progressToken'));
    if (token === undefined && this.#sessionStream && !isRequest(message) && message.method !== 'notifications/message')
      return undefined;
    const candidates = [...this.#pendingRequests.values()].filter(({ request }) =>
      token === undefined
        ? request.method !== 'subscriptions/listen'
        : parseRequestId(findParam(request, '_meta', 'progressToken')) === token,
    );
    return this.sessionId || candidates.length === 1 ? candidates.at(-1) : undefined;
  }

  #sendResponse(rpcResponse: RpcResponse): void {
    const pendingRequest = this.#removePendingRequest(rpcResponse.id);
    if (!pendingRequest) return;
    const { request, stream } = pendingRequest;
    this.#hasSucceeded ||= rpcResponse.fields.has('result');
    if (request.method === 'tools/list' && findStatelessVersion(request))
      this.#mirroredHeaders.recordToolList(rpcResponse);
    const status = rpcResponse.status ?? (this.#isStdioServer ? getErrorStatus(request, rpcResponse) : undefined);
    if (rpcResponse.id === request.id) return void stream.end(rpcResponse, status);
    const restoredResponse = replaceId(rpcResponse, request.id);
    stream.end(
      replaceMessagePart(
        restoredResponse,
        findMember(restoredResponse.fields.get('result'), '_meta', subscriptionKey),
        request.id,
      ),
      status,
    );
  }

  #removePendingRequest(id: RequestId): PendingRequest | undefined {
    const pendingRequest = this.#pendingRequests.get(id);
    this.#pendingRequests.delete(id);
    return pendingRequest;
  }

  #listStreams(): ResponseStream[] {
    return [...this.#pendingRequests.values()].map(({ stream }) => stream).concat(this.#sessionStream ?? []);
  }
}

/** The stateless protocol assigns an HTTP status to some error codes. */
function getErrorStatus(request: RpcRequest, rpcResponse: RpcResponse): number | undefined {
  if (!hasStatelessVersion(request.headers)) return undefined;
  const code = findErrorCode(rpcResponse);
  if (code === errorCodes.methodNotFound) return 404;
  return badRequestCodes.includes(code) ? 400 : undefined;
}

function lacksRequiredMeta(request: RpcRequest): boolean {
  return !findStatelessVersion(request) || !findParam(request, '_meta', 'io.modelcontextprotocol/clientCapabilities');
}
