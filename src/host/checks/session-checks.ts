import { once } from 'node:events';
import { getStateDirectory } from '../../config/paths.ts';
import type { AgentEvent, CallId } from '../../engine/events.ts';
import type { Failure } from '../../engine/failure.ts';
import type { Capabilities, Job } from '../../engine/job.ts';
import type { Check } from '../../engine/operation.ts';
import type { Settings } from '../../engine/settings.ts';
import type { CheckOutput } from '../../runner/runner.ts';
import { resolveChecks } from '../../shell/project-checks.ts';
import type { GrantStore } from '../../store/grants.ts';
import type { ShellAdapter } from '../client.ts';
import type { JobDispatcher, JobRun } from '../job-dispatcher.ts';
import type { Permissions } from '../permissions.ts';
import { WorktreeWatcher } from '../worktrees.ts';
import { CheckExecutor } from './executor.ts';
import { CheckLookupHandler } from './lookup.ts';
import { ShellCallRegistry } from './shell-calls.ts';
import { ShellEnvironmentCache } from './shell-environments.ts';
import type { ShellContext } from './shell-request.ts';
import type { ShellConnection } from './shell-server.ts';

const manifestLifetimeMs = 10_000;
const backendProbeDelayMs = 700;

export interface SessionChecksOptions {
  settings: Settings;
  /** The host's private directory. */
  dir: string;
  cwd: string;
  grants: GrantStore;
  client: ShellAdapter;
  dispatcher: JobDispatcher;
  permissions: Permissions;
  bubblewrapPaths?: readonly string[];
}

/** The part of a host that executes and serves checks. A host without a shell never loads this module. */
export class SessionChecks {
  readonly executor: CheckExecutor;
  readonly shellCalls: ShellCallRegistry;
  readonly #environments: ShellEnvironmentCache;
  readonly #options: SessionChecksOptions;
  readonly #lookupHandler: CheckLookupHandler;
  readonly #watcher: WorktreeWatcher;
  readonly #projectChecks = new Map<string, { checks: Check[]; resolvedAt: number }>();
  readonly #backendProbeTrigger = Promise.withResolvers<void>();
  #backendProbe: Promise<void> | undefined;
  #isClosed = false;

  constructor(options: SessionChecksOptions) {
    const { client, dir, dispatcher, permissions } = options;
    this.#options = options;
    this.#environments = new ShellEnvironmentCache(client);
    this.executor = new CheckExecutor({ ...options, contexts: this.#environments });
    this.#lookupHandler = new CheckLookupHandler(dispatcher, client, permissions);
    this.#watcher = new WorktreeWatcher((paths) => dispatcher.dispatch({ type: 'files-changed', paths }));
    this.shellCalls = new ShellCallRegistry({
      dir,
      adapter: client,
      environments: this.#environments,
      lookupHandler: this.#lookupHandler,
      waitForCancelledJobs: () => this.waitForCancelledJobs(),
      onFirstShell: () => this.#rescheduleJobs(),
    });
  }

  /** Resolves once shells can connect. Back ends are probed later, so as not to delay the client's startup. */
  async open(): Promise<void> {
    await this.shellCalls.server.open(getStateDirectory(this.#options.settings));
    setTimeout(this.#backendProbeTrigger.resolve, backendProbeDelayMs).unref();
    void this.#backendProbeTrigger.promise.then(() => {
      if (!this.#isClosed) this.#backendProbe = this.executor.probe().then(() => this.#rescheduleJobs());
    });
  }

  /** Returns the miss reason if `event` ends a call that should have been intercepted and was not. */
  observe(event: AgentEvent): Failure | undefined {
    this.executor.clearCapabilityCache();
    if (event.type === 'call-started') this.#backendProbeTrigger.resolve();
    if (event.type === 'call-started' && event.call.kind === 'shell') this.shellCalls.addCall(event.id, event.call);
    if (event.type === 'call-denied') this.shellCalls.removeCall(event.id);
    return event.type === 'call-finished' ? this.shellCalls.finishCall(event.id) : undefined;
  }

  getCapabilities(check: Check): Capabilities | Failure {
    const capabilities = this.executor.getCapabilities(check);
    // Without a lookup, the real command would run concurrently with the job in the same worktree.
    const mayCollide =
      'writes' in capabilities && capabilities.writes === 'direct' && this.shellCalls.monitor.isFailing;
    return mayCollide ? { reason: 'not-intercepted' } : capabilities;
  }

  startJob(job: Job, check: Check): JobRun {
    this.#watcher.watch(job.worktree as string);
    return this.executor.start(job, check);
  }

  /** Resolves once no cancelled job can collide with a real command. */
  waitForCancelledJobs(): Promise<void> {
    return this.#options.dispatcher.waitForCancelledJobs();
  }

  /** Whether an unknown shell environment is all that prevents speculative checks. */
  get needsEnvironmentProbe(): boolean {
    return !this.#environments.hasShell && this.#options.grants.has({ kind: 'check-ran' });
  }

  /** Captures the environment before the agent's first command. `runLine` must execute `line` in the client's shell. */
  probeEnvironment(line: string, runLine: () => Promise<unknown>): Promise<void> {
    return this.shellCalls.probeEnvironment(line, this.#options.cwd, runLine);
  }

  predictShellContext(check: Check): ShellContext | undefined {
    return this.#environments.predictContext(check);
  }

  /** Jobs use `context` until one of the agent's shells sends a handshake. */
  assumeShell(context: ShellContext): void {
    if (this.#environments.hasShell) return;
    this.#environments.recordShell({ cwd: this.#options.cwd, context });
    this.#rescheduleJobs();
  }

  /** Looks up `check` for an open call that has no shell. After a miss, the caller may run `check` at once. */
  async lookUp(
    callId: CallId,
    check: Check,
    context: ShellContext,
    signal: AbortSignal,
  ): Promise<CheckOutput | undefined> {
    const { argv, cwd } = check;
    const connection: ShellConnection = {
      request: { type: 'lookup', argv, cwd, script: '', context, isReproducible: true, hasMergedStreams: true },
      cancelled: once(signal, 'abort').then(() => {}),
      confirm: async () => !signal.aborted,
    };
    const lineCheck = { check, isInterceptable: true, followsFileChange: false };
    const output = await this.#lookupHandler.lookUp(callId, lineCheck, connection);
    if (!output) await this.waitForCancelledJobs();
    return output;
  }

  listProjectChecks(cwd: string): Check[] {
    let entry = this.#projectChecks.get(cwd);
    if (!entry || performance.now() - entry.resolvedAt > manifestLifetimeMs) {
      entry = { checks: resolveChecks(cwd, this.#options.settings.checks), resolvedAt: performance.now() };
      this.#projectChecks.set(cwd, entry);
    }
    return entry.checks;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.shellCalls.server.close();
    await Promise.all([this.#backendProbe, this.#lookupHandler.close(), this.#watcher.close()]);
  }

  #rescheduleJobs(): void {
    this.executor.clearCapabilityCache();
    this.#options.dispatcher.dispatch({ type: 'tick' });
  }
}
