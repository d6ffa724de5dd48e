import { InternalRequests } from './jsonrpc/internal-requests.ts';
import {
  createErrorResponse,
  findCancelledId,
  isRequest,
  isResponse,
  type Message,
  type RequestId,
  type RpcRequest,
  type RpcResponse,
} from './jsonrpc/message.ts';
import type { Upstream, UpstreamEvents, UpstreamExit, UpstreamFactory } from './transport/upstream.ts';

/** The client handles these without interaction. Any other server request may reach the user or the model. */
const nonInteractiveServerMethods = new Set(['ping', 'roots/list']);
/** A subscription stays open while the client listens, and does not count as an active request. */
const subscriptionMethod = 'subscriptions/listen';
/** A server handles these methods without prompting. */
const nonInteractiveClientMethodPattern = /^(ping|subscriptions\/listen|logging\/setLevel|.*\/list)$/;

/** A running proxy. */
export interface ProxyHandle {
  /** Resolves with the exit code when the client or the server ends the session. */
  readonly done: Promise<number>;
  /** Stops the server. Idempotent. */
  close(): Promise<void>;
}

/** The client's side of a relay. */
export type Downstream = Pick<UpstreamEvents, 'onMessage' | 'onEnded' | 'getBackpressure'>;

/** A client's request before forwarding. Both methods do nothing after the request is cancelled. */
export interface InterceptedRequest {
  readonly request: RpcRequest;
  /** Sends additional requests on the same connection. */
  readonly internalRequests: InternalRequests;
  forward(): void;
  respond(response: RpcResponse): void;
}

export interface ResponseHooks {
  /** Returns the response that the client receives instead of the server's. */
  transformResponse?(response: RpcResponse): Promise<RpcResponse>;
  /** Called after the client has received the response, or with undefined after a cancellation. */
  onFinished?(response: RpcResponse | undefined): void;
}

/** Observes a relay's messages, and may respond to a request instead of the server. */
export interface Interceptor {
  /** Must call `forward`, synchronously or later, or call `respond` after returning. */
  interceptRequest(interceptedRequest: InterceptedRequest): ResponseHooks;
  /** Called for all other messages in either direction: notifications, batches and unexpected responses. */
  onMessage(message: Message): void;
  /** Called when the connection's session or credentials were replaced. */
  onRenewed(): void;
  onClosed(internalRequests: InternalRequests): void;
}

interface OpenRequest extends ResponseHooks {
  method: string;
  isForwarded: boolean;
}

/** Connects one client to one upstream connection, and relays their bytes unchanged. */
export class McpRelay {
  readonly #client: Downstream;
  readonly #interceptor: Interceptor | undefined;
  readonly #upstream: Upstream;
  readonly #internalRequests: InternalRequests;
  readonly #openRequests = new Map<RequestId, OpenRequest>();
  /** The number of open requests, excluding subscriptions. */
  #activeRequestCount = 0;
  #idleSignal: PromiseWithResolvers<void> | undefined;

  constructor(connect: UpstreamFactory, client: Downstream, interceptor?: Interceptor) {
    this.#client = client;
    this.#interceptor = interceptor;
    this.#upstream = connect({
      onMessage: (message, causeId) => this.#handleServerMessage(message, causeId),
      onRenewed: () => interceptor?.onRenewed(),
      onEnded: (exitStatus) => this.#handleExit(exitStatus),
      getBackpressure: client.getBackpressure,
    });
    this.#internalRequests = new InternalRequests(this.#upstream);
  }

  handleClientMessage(message: Message): void {
    if (isRequest(message)) return void this.#startRequest(message);
    const id = findCancelledId(message);
    const cancelledRequest = id === undefined ? undefined : this.#finishRequest(id, undefined);
    if (!isResponse(message)) this.#interceptor?.onMessage(message);
    if (cancelledRequest?.isForwarded !== false) this.#upstream.send(message);
  }

  /** Resolves when every active request has a response. */
  async waitUntilIdle(): Promise<void> {
    if (this.#activeRequestCount === 0) return;
    this.#idleSignal ??= Promise.withResolvers();
    await this.#idleSignal.promise;
  }

  close(): Promise<void> {
    this.#interceptor?.onClosed(this.#internalRequests);
    return this.#upstream.close();
  }

  #startRequest(request: RpcRequest): void {
    const { id, method } = request;
    // Responses to two requests with the same id are indistinguishable, so neither is intercepted.
    if (this.#finishRequest(id, undefined)) return void this.#upstream.send(request);
    const openRequest: OpenRequest = { method, isForwarded: false };
    this.#openRequests.set(id, openRequest);
    if (method !== subscriptionMethod) this.#activeRequestCount++;
    const forward = () => {
      if (this.#openRequests.get(id) !== openRequest) return;
      openRequest.isForwarded = true;
      this.#upstream.send(request);
    };
    const respond = (response: RpcResponse) => this.#sendResponse(id, openRequest, response);
    const interceptedRequest = { request, internalRequests: this.#internalRequests, forward, respond };
    if (this.#interceptor) Object.assign(openRequest, this.#interceptor.interceptRequest(interceptedRequest));
    else forward();
  }

  #handleServerMessage(message: Message, causeId: RequestId | undefined): void {
    if (isResponse(message)) return void this.#handleResponse(message);
    const isInternal = causeId !== undefined && this.#internalRequests.ownsRequest(causeId);
    const isInternalTask = this.#internalRequests.ownsTask(message);
    if (isRequest(message)) {
      if (isInternalTask || (!nonInteractiveServerMethods.has(message.method) && this.#cancelPromptCauses(causeId))) {
        return void this.#upstream.send(createErrorResponse(message.id, 'The call was cancelled'), true);
      }
    } else {
      if (isInternalTask) return;
      this.#interceptor?.onMessage(message);
      if (isInternal && /^notifications\/(message|progress)$/.test(message.method ?? '')) return;
    }
    this.#client.onMessage(message, isInternal ? undefined : causeId);
  }

  #handleResponse(response: RpcResponse): void {
    if (this.#internalRequests.ownsRequest(response.id)) return void this.#internalRequests.handleResponse(response);
    const openRequest = this.#openRequests.get(response.id);
    if (!openRequest) {
      this.#interceptor?.onMessage(response);
      this.#client.onMessage(response);
    } else if (openRequest.transformResponse)
      void openRequest
        .transformResponse(response)
        .then((transformedResponse) => this.#sendResponse(response.id, openRequest, transformedResponse));
    else this.#sendResponse(response.id, openRequest, response);
  }

  /** Cancels the prefetches that may have caused a prompt. Returns true if no real request is a possible cause. */
  #cancelPromptCauses(causeId: RequestId | undefined): boolean {
    const hasRealRequest = [...this.#openRequests.values()].some(
      ({ method, isForwarded }) => isForwarded && !nonInteractiveClientMethodPattern.test(method),
    );
    const shouldDecline =
      causeId === undefined
        ? this.#internalRequests.isActive && !hasRealRequest
        : this.#internalRequests.ownsRequest(causeId);
    this.#internalRequests.cancelForPrompt(causeId);
    return shouldDecline;
  }

  #sendResponse(id: RequestId, openRequest: OpenRequest, response: RpcResponse): void {
    if (this.#openRequests.get(id) !== openRequest) return;
    this.#client.onMessage(response);
    this.#finishRequest(id, response);
  }

  #finishRequest(id: RequestId, response: RpcResponse | undefined): OpenRequest | undefined {
    const openRequest = this.#openRequests.get(id);
    this.#openRequests.delete(id);
    if (openRequest && openRequest.method !== subscriptionMethod) this.#activeRequestCount--;
    openRequest?.onFinished?.(response);
    if (this.#activeRequestCount === 0) {
      this.#idleSignal?.resolve();
      this.#idleSignal = undefined;
    }
    return openRequest;
  }

  #handleExit(exitStatus: UpstreamExit): void {
    for (const [id, openRequest] of this.#openRequests)
      this.#sendResponse(id, openRequest, createErrorResponse(id, exitStatus.reason));
    this.#interceptor?.onClosed(this.#internalRequests);
    this.#client.onEnded(exitStatus);
  }
}
