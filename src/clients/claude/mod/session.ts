import { isEnvelopeKey, type ModOptions, pluginName, type ToolCallResult, type ToolUse } from '../protocol.ts';
import { createStreamedInputParser, isMcpTool } from '../tools.ts';
import type { ModApi, NextHook, ResponseChunk, ToolCheckEvent, ToolCheckResult, ToolEvent, ToolResult } from './api.ts';
import { ModPrefetches } from './prefetches.ts';
import { ServerCatalog } from './servers.ts';
import { createModCalls, isExplicit } from './services.ts';
import { SidecarConnection } from './sidecar-connection.ts';
import { toCallResult, toToolUse } from './tool-use.ts';
import { VerifyHandler } from './verify.ts';

const maxRestarts = 3;

type RunNext = NextHook<ToolEvent, Promise<ToolResult>>;
/** The properties of a call that hooks before `tool.run` collect. */
type CallMetadata = Pick<ToolUse, 'readOnly' | 'partial' | 'turn' | 'approvedByClassifier'> & { hasRun?: boolean };

/** Reports the calls of one Claude Code process to the sidecar, and serves prefetched reads. */
export class ModSession {
  readonly servers: ServerCatalog;
  readonly verifyHandler = new VerifyHandler();
  sidecar: SidecarConnection;
  readonly #api: ModApi;
  readonly #options: ModOptions;
  readonly #prefetches: ModPrefetches;
  readonly #callMetadata = new Map<string, CallMetadata>();
  /** The tool of each real call in flight, by call id. */
  readonly #runningTools = new Map<string, string>();
  #restartCount = 0;

  constructor(api: ModApi, options: ModOptions) {
    this.#api = api;
    this.#options = options;
    this.#prefetches = new ModPrefetches(api);
    this.servers = new ServerCatalog(api, (server) => this.sidecar.notify('serverListed', server));
    this.sidecar = this.#connect();
  }

  /** Restarts a closed sidecar. No call is open between turns, so the new sidecar misses no relevant event. */
  restartSidecar(): void {
    if (!this.sidecar.isClosed || this.#restartCount++ >= maxRestarts) return;
    this.#prefetches.clear();
    this.sidecar = this.#connect();
    this.servers.publishAll();
  }

  onTurnEnd(): void {
    this.sidecar.notify('turnEnded');
    if (this.sidecar.isClosed) this.#prefetches.clear();
    // A call that the model did not finish streaming never reaches `tool.call`.
    for (const [id, metadata] of this.#callMetadata) if (!('hasRun' in metadata)) this.#callMetadata.delete(id);
  }

  async updateMode(api: ModApi): Promise<void> {
    const mode = await api.state.getMode().catch(() => undefined);
    if (mode) this.sidecar.notify('modeSeen', mode);
  }

  enterHookScope(): () => Promise<unknown> {
    return this.#prefetches.hookScopes.enter();
  }

  /** Creates the handler for the chunks of one model response. */
  createChunkHandler(turn: string, cwd: Promise<string>): (chunk: ResponseChunk) => void {
    const inputHandlers = new Map<number, (json: string) => void>();
    return (chunk) => {
      if (chunk.kind === 'input') inputHandlers.get(chunk.index)?.(chunk.json);
      if (chunk.kind !== 'tool') return;
      const { id, name: tool } = chunk;
      const parseInput = createStreamedInputParser(tool);
      this.#updateMetadata(id, { turn });
      inputHandlers.set(chunk.index, (json) => {
        const input = this.#options.observes && parseInput(json);
        if (input) void cwd.then((cwd) => this.sidecar.notify('streaming', { id, tool, input, cwd }));
      });
    };
  }

  /** Spans the whole call, so that a call that never reaches `tool.run` is reported as denied. */
  async onToolCall(api: ModApi, event: ToolEvent, next: RunNext): Promise<ToolResult> {
    if (this.#isPrefetch(next, event.tool_use_id, event.command)) {
      this.#prefetches.onToolCall(event);
      return next(event);
    }
    const metadata = this.#updateMetadata(event.tool_use_id, { hasRun: false });
    const exitScope = this.enterHookScope();
    try {
      return await next(event);
    } finally {
      await exitScope();
      this.#callMetadata.delete(event.tool_use_id);
      if (!metadata.hasRun)
        this.sidecar.notify('refused', { ...metadata, ...toToolUse(event, await api.session.cwd().catch(() => '/')) });
    }
  }

  async onToolCheck(
    event: ToolCheckEvent,
    next: NextHook<ToolCheckEvent, Promise<ToolCheckResult>>,
  ): Promise<ToolCheckResult> {
    const { tool, tool_use_id: id, input } = event;
    const readOnly = event.isReadOnly === true;
    if (isMcpTool(tool)) this.servers.setReadOnly(tool, readOnly);
    const metadata = id === undefined ? undefined : this.#callMetadata.get(id);
    if (metadata)
      Object.assign(metadata, { readOnly, partial: isMcpTool(tool) && Object.keys(input).some(isEnvelopeKey) });
    const result = await next(event);
    if (id === undefined || !this.#isPrefetch(next, id, input.command)) return result;
    // For a mod's call, the client converts every `ask` to `allow`.
    const isDenied = result.decision === 'deny' || (result.decision === 'ask' && isExplicit(result));
    return isDenied ? { decision: 'deny', reason: 'Speculate does not prefetch a call that needs approval.' } : result;
  }

  onToolJudge({ tool_use_id: id = '' }: ToolCheckEvent, { decision, plugin }: ToolCheckResult): void {
    const metadata = this.#callMetadata.get(id);
    if (metadata) metadata.approvedByClassifier = decision === 'allow' && plugin === undefined;
  }

  async onToolRun(api: ModApi, event: ToolEvent, next: RunNext): Promise<ToolResult> {
    const { tool, tool_use_id: id } = event;
    if (this.#isPrefetch(next, id, event.command))
      return isMcpTool(tool) ? this.#prefetches.onToolRun(event, next) : next(event);
    const startedAt = performance.now();
    const metadata = Object.assign(this.#callMetadata.get(id) ?? {}, { hasRun: true });
    if (!isMcpTool(tool) && tool !== 'Bash') this.#callMetadata.delete(id);
    const toolUse = { ...metadata, ...toToolUse(event, await api.session.cwd()) };
    const { sidecar } = this;
    let jobId: number | undefined;
    if (isMcpTool(tool) || tool === 'Bash') jobId = await sidecar.request(next.signal, 'started', toolUse);
    else sidecar.notify('started', toolUse);
    const prefetchedResult = jobId === undefined ? undefined : this.#prefetches.takeResult(jobId);
    const addedMs = performance.now() - startedAt;
    let callResult: ToolCallResult = { failed: true, text: '' };
    try {
      if (!prefetchedResult) this.#runningTools.set(id, tool);
      const result = prefetchedResult ?? (await next(event));
      callResult = toCallResult(tool, result);
      return prefetchedResult ? { result: prefetchedResult.result } : result;
    } finally {
      this.#runningTools.delete(id);
      sidecar.notify('finished', id, callResult, addedMs);
    }
  }

  /** Returns whether to suppress an elicitation by `server`: only if no real call is a possible cause. */
  #suppressElicitation(server: string): boolean {
    const isServerTool = (tool: string) => this.servers.hasTool(server, tool);
    return this.#prefetches.cancelForElicitation(isServerTool) && ![...this.#runningTools.values()].some(isServerTool);
  }

  #isPrefetch({ origin }: Pick<RunNext, 'origin'>, id: string, command: unknown): boolean {
    return origin.plugin === pluginName && !this.verifyHandler.isVerifyCall(id, command);
  }

  #updateMetadata(id: string, update: CallMetadata): CallMetadata {
    const metadata = Object.assign(this.#callMetadata.get(id) ?? {}, update);
    this.#callMetadata.set(id, metadata);
    return metadata;
  }

  #connect(): SidecarConnection {
    return new SidecarConnection(this.#api, this.#options.sidecar, {
      ...createModCalls(this.#api, this.#prefetches),
      suppressElicitation: async (server) => this.#suppressElicitation(server),
    });
  }
}
