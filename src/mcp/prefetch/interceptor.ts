import type { ToolInfo } from '../../engine/events.ts';
import type { JobId } from '../../engine/job.ts';
import type { McpRead } from '../../engine/operation.ts';
import type { RunOutcome } from '../../runner/runner.ts';
import { withTimeout } from '../../util/async.ts';
import type { InternalRequests } from '../jsonrpc/internal-requests.ts';
import { findMember, splitElements } from '../jsonrpc/json-bytes.ts';
import {
  createResultResponse,
  findParam,
  findStatelessVersion,
  type Message,
  type RpcRequest,
  type RpcResponse,
  replaceId,
  replaceMessagePart,
} from '../jsonrpc/message.ts';
import { getRequestContext } from '../jsonrpc/request-context.ts';
import type { InterceptedRequest, Interceptor, ResponseHooks } from '../relay.ts';
import { statsTool } from '../stats-tool.ts';
import { fetchAllTools, parseToolCall, parseToolPage, toToolInfo } from '../tools.ts';
import type { ServerTarget } from '../transport/upstream.ts';
import { classifyResponse, PrefetchCache, type PrefetchRoute } from './cache.ts';
import { batchDelayMs, HostClient, type PrefetchOptions, type ServerRegistration } from './host-client.ts';
import type { ReadSource } from './host-connection.ts';

const toolListTimeoutMs = 10_000;
/** Any other request, such as one for a task or an extension, may change the server's results. */
const nonMutatingRequestPattern =
  /^(initialize|ping|server\/discover|subscriptions\/listen|logging\/setLevel|completion\/complete|(prompts|resources)\/.*)$/;
const nonMutatingNotificationPattern =
  /^notifications\/(initialized|progress|message|cancelled|subscriptions\/acknowledged)$/;

/** Returns a `tools/list` response with the stats tool after the server's tools. */
function appendStatsTool(response: RpcResponse): RpcResponse {
  const tools = findMember(response.fields.get('result'), 'tools');
  const comma = splitElements(tools).length > 0 ? ',' : '';
  return replaceMessagePart(response, tools?.subarray(-1), `${comma}${JSON.stringify(statsTool)}]`);
}

function createStatsResponse(request: RpcRequest, stats: object | undefined): RpcResponse {
  return createResultResponse(request.id, {
    content: [{ type: 'text', text: stats ? JSON.stringify(stats) : "The session's metrics are not available." }],
    ...(!stats && { isError: true }),
    ...(findStatelessVersion(request) && { resultType: 'complete' }),
  });
}

/** Reports a server's calls to the host, sends the host's prefetches, and serves the approved results. */
export class PrefetchInterceptor implements Interceptor, ReadSource {
  readonly #host: HostClient;
  readonly #clientMetaKeys: string[];
  readonly #cache = new PrefetchCache();
  #tools = new Map<string, ToolInfo>();
  #toolListState: 'stale' | 'fetching' | 'current' = 'stale';
  /** The route of the latest real call. */
  #route: PrefetchRoute | undefined;
  #callCount = 0;
  #openWriteCount = 0;

  constructor(options: PrefetchOptions, target: ServerTarget) {
    this.#host = new HostClient(options, target, this);
    this.#clientMetaKeys = options.clients.flatMap(({ perCallMetaKeys }) => perCallMetaKeys);
  }

  interceptRequest(interceptedRequest: InterceptedRequest): ResponseHooks {
    const { method } = interceptedRequest.request;
    if (this.#host.isClosed || nonMutatingRequestPattern.test(method)) {
      interceptedRequest.forward();
      // The host loads after the response is sent, so that the handshake is not delayed.
      return { onFinished: () => setImmediate(() => this.#host.connect()) };
    }
    void this.#host.connect();
    if (method === 'tools/call') return this.#interceptToolCall(interceptedRequest);
    if (method === 'tools/list') return this.#interceptToolList(interceptedRequest);
    this.#invalidateServer();
    interceptedRequest.forward();
    return { onFinished: () => this.#invalidateServer() };
  }

  onMessage({ method = '' }: Message): void {
    if (method === 'notifications/tools/list_changed') this.#toolListState = 'stale';
    if (!nonMutatingNotificationPattern.test(method)) this.#invalidateServer();
  }

  onRenewed(): void {
    this.#toolListState = 'stale';
    this.#invalidateServer();
  }

  onClosed(internalRequests: InternalRequests): void {
    if (this.#route?.internalRequests !== internalRequests) return;
    this.#route = undefined;
    this.#cache.dropAll('session-ended');
  }

  async fetch(jobId: JobId, read: McpRead): Promise<RunOutcome> {
    if (this.#openWriteCount > 0) return { failure: { reason: 'write' } };
    if (!this.#route || this.#toolListState !== 'current') return { failure: { reason: 'server-changed' } };
    return this.#cache.startPrefetch(jobId, read, this.#route);
  }

  drop(jobId: JobId): void {
    this.#cache.drop(jobId);
  }

  close(): Promise<void> {
    return this.#host.close();
  }

  #interceptToolCall(interceptedRequest: InterceptedRequest): ResponseHooks {
    const { request, internalRequests, forward, respond } = interceptedRequest;
    const { tool, args, isMatchable } = parseToolCall(request);
    if (tool === statsTool.name && !this.#tools.has(tool)) return this.#interceptStatsCall(interceptedRequest);
    const route = { internalRequests, context: getRequestContext(request, this.#clientMetaKeys) };
    this.#setRoute(route);
    if (this.#toolListState === 'stale') this.#fetchToolList(route);

    const id = String(++this.#callCount);
    const startedAt = performance.now();
    const { registration } = this.#host;
    const isWrite = !registration || !this.#isRead(tool, registration);
    if (isWrite) {
      this.#openWriteCount++;
      this.#cache.dropAll('write');
    }
    this.#host.enqueueEvent(
      (registration) => {
        this.#host.updateSession(request);
        const readOnly = this.#isRead(tool, registration);
        return {
          type: 'call-started',
          id,
          call: { kind: 'mcp', server: registration.server.name, tool, args, readOnly },
        };
      },
      isWrite || this.#cache.size > 0,
    );

    const read: McpRead = { kind: 'read', server: registration?.server.name ?? '', tool, args };
    const jobId = isMatchable ? this.#cache.findJob(read) : undefined;
    if (jobId === undefined) forward();
    else {
      this.#cache.awaitApproval(jobId, this.#host.lookUp(id, read), (response) =>
        response ? respond(replaceId(response, String(request.fields.get('id')))) : forward(),
      );
    }
    return {
      onFinished: (response) => {
        if (isWrite) this.#openWriteCount--;
        if (jobId !== undefined) this.#cache.drop(jobId);
        const isUrgent = isWrite || jobId !== undefined || performance.now() - startedAt > batchDelayMs;
        this.#host.enqueueEvent(() => {
          const outcome = response && classifyResponse(response);
          const result = outcome && 'result' in outcome ? outcome.result : undefined;
          const reason = outcome && 'failure' in outcome ? outcome.failure.reason : undefined;
          return { type: 'call-finished', id, failed: result === undefined, result, reason };
        }, isUrgent);
      },
    };
  }

  #interceptStatsCall({ request, forward, respond }: InterceptedRequest): ResponseHooks {
    void this.#host.connect().then(async () => {
      if (this.#host.offersStats) respond(createStatsResponse(request, await this.#host.getStats()));
      else forward();
    });
    return {};
  }

  #interceptToolList({ request, internalRequests, forward }: InterceptedRequest): ResponseHooks {
    forward();
    this.#route ??= { internalRequests, context: getRequestContext(request, this.#clientMetaKeys) };
    const isFirstPage = findParam(request, 'cursor') === undefined;
    const previousTools = isFirstPage ? [] : [...this.#tools.values()];
    return {
      transformResponse: async (response: RpcResponse) => {
        const page = parseToolPage(response);
        if (!page) return response;
        const tools = [...previousTools, ...page.tools.map(toToolInfo)];
        if (this.#toolListState !== 'current' || JSON.stringify(tools) !== JSON.stringify([...this.#tools.values()])) {
          this.#setTools(tools, page.nextCursor === undefined ? 'current' : 'stale');
          this.#invalidateServer();
        }
        if (!isFirstPage || this.#tools.has(statsTool.name)) return response;
        await this.#host.connect();
        return this.#host.offersStats ? appendStatsTool(response) : response;
      },
    };
  }

  /** For a client that calls a tool without a current list. Only host events wait for the list, not the call. */
  #fetchToolList({ internalRequests, context }: PrefetchRoute): void {
    this.#toolListState = 'fetching';
    const pendingDefinitions = fetchAllTools((params) =>
      internalRequests.sendAndWait('tools/list', params, context),
    ).catch(() => undefined);
    void this.#host.prependEvent(
      withTimeout(toolListTimeoutMs, pendingDefinitions).then((definitions = []) => {
        const tools = definitions.map(toToolInfo);
        // A change that the server announced during the request may be missing from this list.
        this.#setTools(tools, this.#toolListState === 'stale' ? 'stale' : 'current');
        return ({ server }) => ({ type: 'server-changed', server: { ...server, tools } });
      }),
    );
  }

  #setTools(tools: ToolInfo[], state: 'stale' | 'current'): void {
    this.#tools = new Map(tools.map((tool) => [tool.name, tool]));
    this.#toolListState = state;
  }

  #isRead(name: string, { isRead }: ServerRegistration): boolean {
    const tool = this.#tools.get(name);
    return tool !== undefined && isRead(tool);
  }

  /** Invalidates results fetched on another connection, or with another version, capability set or token. */
  #setRoute(route: PrefetchRoute): void {
    const isSameRoute =
      this.#route?.internalRequests === route.internalRequests && this.#route.context.key === route.context.key;
    this.#route = route;
    if (!isSameRoute && this.#cache.size > 0) this.#invalidateServer();
  }

  #invalidateServer(): void {
    this.#cache.dropAll('server-changed');
    this.#host.enqueueEvent(({ server }) => ({
      type: 'server-changed',
      server: { ...server, tools: [...this.#tools.values()] },
    }));
  }
}
