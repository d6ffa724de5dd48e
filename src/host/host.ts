import { Engine } from '../engine/engine.ts';
import type { AgentEvent, CallId } from '../engine/events.ts';
import type { Failure } from '../engine/failure.ts';
import { type Capabilities, capabilitiesByMode } from '../engine/job.ts';
import { listOperations, type Operation } from '../engine/operation.ts';
import type { Settings } from '../engine/settings.ts';
import { isOnBattery } from '../platform/machine.ts';
import { type ModelState, recordLiveTime } from '../predict/model-state.ts';
import { createPredictors } from '../predict/predictors.ts';
import { SessionLog } from '../stats/session-log.ts';
import type { Counters } from '../stats/summary.ts';
import { GrantStore } from '../store/grants.ts';
import { ModelStore } from '../store/model-store.ts';
import { BoundedMap } from '../util/collections.ts';
import type { SessionChecks } from './checks/session-checks.ts';
import type { Client } from './client.ts';
import { onCrash } from './crash-handler.ts';
import { JobDispatcher } from './job-dispatcher.ts';
import { Permissions } from './permissions.ts';
import { SessionReads } from './reads/session-reads.ts';
import { type StreamSignal, StreamSignalMerger } from './stream-signals.ts';
import { WorktreeResolver } from './worktrees.ts';

const saveIntervalMs = 10_000;
const streamedCallDelayMs = 50;

export interface HostOptions {
  /** The client name under which statistics are stored. */
  name: string;
  cwd: string;
  settings: Settings;
  /** False under `--observe off`: no prompt, edit or stream is observed, so no check is predicted. */
  observes?: boolean;
  /** Bubblewrap binaries to probe after the one on PATH. */
  bubblewrapPaths?: readonly string[];
}

/** The launcher prints `warning` after a headless session, in which the client displays no notifications. */
export type SessionResult = Counters & { warning?: string };

/** Wires one agent session's engine to its client, its shells and its MCP servers. */
export class Host {
  readonly settings: Settings;
  readonly log: SessionLog;
  readonly grants: GrantStore;
  readonly permissions: Permissions;
  readonly reads: SessionReads;
  /** The most recently served calls, with their estimated durations without speculation. */
  readonly servedCalls = new BoundedMap<CallId, { type: 'hit' | 'join'; ms: number }>(100);
  readonly #options: HostOptions;
  /** Streamed calls that have not been reported to the engine yet. */
  readonly #deferredCallIds = new Set<CallId>();
  readonly #modelStore: ModelStore;
  readonly #workspaceModelState: ModelState;
  readonly #reportedErrors = new Set<string>();
  readonly #engine: Engine;
  readonly #dispatcher: JobDispatcher;
  readonly #streamSignals: StreamSignalMerger;
  #saveTimer: NodeJS.Timeout | undefined;
  #client: Client | undefined;
  #checks: SessionChecks | undefined;
  #shutdown: Promise<void> | undefined;
  #removeCrashHandler = () => {};

  constructor(options: HostOptions) {
    const { checks, servers } = options.settings;
    this.#options = options;
    const serverSettings = { ...servers };
    const enabled = checks.enabled && options.observes !== false;
    const settings = { ...options.settings, servers: serverSettings, checks: { ...checks, enabled } };
    const worktrees = new WorktreeResolver(options.cwd);
    const findWorktree = (path: string) => worktrees.findWorktree(path);
    this.settings = settings;
    this.log = new SessionLog(settings, { client: options.name, workspace: worktrees.workspace });
    this.grants = new GrantStore(settings, worktrees.workspace);
    this.#modelStore = new ModelStore(settings);
    this.#workspaceModelState = this.#modelStore.getWorkspaceState(worktrees.workspace);
    this.permissions = new Permissions({
      settings,
      worktrees,
      grants: this.grants,
      getClient: () => this.#client,
      getServerIdentity: (server) => this.reads.findServer(server)?.identity ?? server,
    });
    const predictors = createPredictors({
      settings,
      findWorktree,
      workspace: this.#workspaceModelState,
      getServerModelState: (identity) => this.#modelStore.getServerState(identity),
      listProjectChecks: (cwd) => this.#checks?.listProjectChecks(cwd) ?? [],
      useLowEffort: (kind) => isOnBattery() || (kind === 'check' && this.#checks?.executor.isInPlace === true),
    });
    this.#engine = new Engine({
      clock: () => performance.now(),
      settings,
      predictors,
      findWorktree,
      getCapabilities: (operation) => this.#getCapabilities(operation),
      record: (entry) => {
        if (entry.type === 'hit' || entry.type === 'join')
          this.servedCalls.set(entry.call, { type: entry.type, ms: entry.hiddenMs + entry.waitedMs });
        this.log.record(entry);
      },
    });
    this.#dispatcher = new JobDispatcher(this.#engine, (job) => {
      const { operation } = job.prediction;
      return operation.kind === 'read'
        ? this.reads.startJob(job, operation)
        : (this.#checks as SessionChecks).startJob(job, operation);
    });
    this.#streamSignals = new StreamSignalMerger(options.cwd);
    this.reads = new SessionReads({
      dispatcher: this.#dispatcher,
      permissions: this.permissions,
      serverSettings,
      hasStatsTool: settings.statsTool,
      openCalls: this.#engine.openCalls,
      getClientSource: () => this.#client?.readSource,
      getStats: () => this.log.getSummary(),
      observe: (event) => this.observe(event),
    });
  }

  /** `dir` is the directory of the shell server. Without one, only reads are predicted. */
  async start(client?: Client, dir?: string): Promise<void> {
    this.#client = client;
    this.#removeCrashHandler = onCrash(() => this.#stop());
    if (client && dir && this.settings.checks.enabled) {
      const { SessionChecks } = await import('./checks/session-checks.ts');
      const dependencies = { settings: this.settings, dispatcher: this.#dispatcher, permissions: this.permissions };
      const { cwd, bubblewrapPaths } = this.#options;
      const checks = new SessionChecks({ ...dependencies, dir, client, cwd, bubblewrapPaths, grants: this.grants });
      this.#checks = await checks.open().then(
        () => checks,
        () => undefined,
      );
    }
    this.observe({ type: 'session-started', cwd: this.#options.cwd });
  }

  /** A shell call must be reported before its shell starts, and the adapter must then await `waitForCancelledJobs`. */
  observe(event: AgentEvent): void {
    for (const derivedEvent of [event, ...this.#streamSignals.onClientEvent(event)]) this.#filterEvent(derivedEvent);
  }

  async observeRelay(signal: StreamSignal): Promise<void> {
    for (const event of await this.#streamSignals.onSignal(signal)) this.#filterEvent(event);
  }

  #filterEvent(rawEvent: AgentEvent): void {
    const event = this.#options.observes === false ? stripEventDetails(rawEvent) : rawEvent;
    if (!event || (event.type === 'call-streaming' && !this.settings.streamSignals)) return;
    if ('id' in event) this.#deferredCallIds.delete(event.id);
    if (event.type === 'prompt' || event.type === 'turn-ended') this.#deferredCallIds.clear();
    if (event.type === 'call-streaming' && listOperations(event.call).length > 0) this.#deferStreamedCall(event);
    else this.#applyEvent(event);
  }

  /** A call usually starts right after its last field. A job started in that interval would only delay the call. */
  #deferStreamedCall(event: AgentEvent & { type: 'call-streaming' }): void {
    this.#deferredCallIds.add(event.id);
    setTimeout(() => this.#deferredCallIds.delete(event.id) && this.#applyEvent(event), streamedCallDelayMs).unref();
  }

  #applyEvent(event: AgentEvent): void {
    if (this.#shutdown) return;
    this.reads.observe(event);
    if (event.type === 'call-started' && this.#client && this.settings.checks.enabled)
      recordLiveTime(this.#workspaceModelState, Date.now());
    if (event.type === 'call-denied') this.permissions.recordDenial(event.call);
    const finishedCall = event.type === 'call-finished' && this.#engine.openCalls.get(event.id);
    if (finishedCall) this.permissions.recordExecution(finishedCall.call);
    const missReason = this.#checks?.observe(event);
    this.#dispatcher.dispatch(missReason && event.type === 'call-finished' ? { ...event, missReason } : event);
    this.#saveTimer ??= setTimeout(() => this.#saveModelState(), saveIntervalMs).unref();
  }

  /** Undefined if checks are disabled or the session has no shell. */
  get checks(): SessionChecks | undefined {
    return this.#checks;
  }

  getResult(): SessionResult {
    return { ...this.log.getCounters(), warning: this.#checks?.shellCalls.monitor.warning };
  }

  async close(): Promise<void> {
    await this.#stop();
    this.#removeCrashHandler();
  }

  /** Disables speculation. Every later lookup is a miss. */
  #stop(): Promise<void> {
    this.#shutdown ??= (async () => {
      // Closing the shell server lets waiting shells run their commands, so all jobs must have stopped first.
      await Promise.allSettled([this.#dispatcher.close().finally(() => this.#checks?.close()), this.#saveModelState()]);
      this.log.close();
    })();
    return this.#shutdown;
  }

  async #saveModelState(): Promise<void> {
    clearTimeout(this.#saveTimer);
    this.#saveTimer = undefined;
    await this.#modelStore.save();
    for (const error of this.#modelStore.errors) {
      if (this.#reportedErrors.has(error)) continue;
      this.#reportedErrors.add(error);
      const text = `speculate: this session's model state could not be loaded or saved. ${error}`;
      if (this.#client) this.#client.notifyUser?.(text);
      else console.error(text);
    }
  }

  #getCapabilities(operation: Operation): Capabilities | Failure {
    if (operation.kind === 'check') return this.#checks?.getCapabilities(operation) ?? { reason: 'unavailable' };
    if (!this.reads.findSource(operation.server))
      return { reason: 'no-guess', detail: 'the server is not connected through Speculate' };
    return this.permissions.findDenial(operation, capabilitiesByMode.untracked) ?? capabilitiesByMode.untracked;
  }
}

/** Reduces `event` to the fields that invalidate reads, for a session in which only MCP calls are observed. */
function stripEventDetails(event: AgentEvent): AgentEvent | undefined {
  if (event.type === 'call-streaming') return undefined;
  if (event.type === 'prompt') return { type: 'prompt', text: '' };
  if (!('call' in event)) return event;
  const { call } = event;
  if (call.kind === 'shell') return { ...event, call: { ...call, line: '', checks: [], paths: undefined } };
  return 'paths' in call ? { ...event, call: { ...call, paths: [] } } : event;
}
