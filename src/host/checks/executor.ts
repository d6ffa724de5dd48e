import { once } from 'node:events';
import { getStateDirectory } from '../../config/paths.ts';
import type { Failure } from '../../engine/failure.ts';
import type { Capabilities, Job } from '../../engine/job.ts';
import { type CacheKey, type Check, getCacheKey } from '../../engine/operation.ts';
import type { Settings } from '../../engine/settings.ts';
import { createBackends, selectBackend } from '../../runner/backends.ts';
import { CheckJob } from '../../runner/check-job.ts';
import { ConcurrencyLimit } from '../../runner/concurrency-limit.ts';
import {
  type ActiveRun,
  type CheckSpec,
  type ClientSandbox,
  interruptedFailure,
  type RunnerBackend,
} from '../../runner/runner.ts';
import { isExcludedCheck } from '../../shell/project-checks.ts';
import { recordProbe } from '../../store/markers.ts';
import type { ShellAdapter } from '../client.ts';
import type { JobRun } from '../job-dispatcher.ts';
import type { Permissions } from '../permissions.ts';
import type { ShellEnvironmentCache } from './shell-environments.ts';
import type { ShellContext } from './shell-request.ts';

/** A check job, with the shell context and the sandbox that a lookup must match. */
export interface SessionCheckJob extends JobRun, Pick<CheckJob, 'getOutput' | 'commit'> {
  readonly context: ShellContext;
  /** Set once the client has permitted the check. */
  sandbox?: ClientSandbox;
}

export interface CheckExecutorOptions {
  settings: Settings;
  client: ShellAdapter;
  permissions: Permissions;
  contexts: ShellEnvironmentCache;
  bubblewrapPaths?: readonly string[];
}

/** Selects the runner back end of a session, and starts a check only with the client's permission. */
export class CheckExecutor {
  readonly #options: CheckExecutorOptions;
  readonly #backends: RunnerBackend[];
  readonly #concurrencyLimit: ConcurrencyLimit;
  readonly #cachedCapabilities = new Map<CacheKey, Capabilities | Failure>();
  /** Unset until the back ends have been probed. */
  #probedBackend: RunnerBackend | undefined;

  constructor(options: CheckExecutorOptions) {
    const { settings, bubblewrapPaths } = options;
    const stateDir = getStateDirectory(settings);
    this.#options = options;
    this.#backends = createBackends({ stateDir, bubblewrapPaths });
    this.#concurrencyLimit = new ConcurrencyLimit({ stateDir, lowPriority: settings.checks.lowPriority });
  }

  get isInPlace(): boolean {
    return this.#backend?.capabilities.writes === 'direct';
  }

  get #backend(): RunnerBackend | undefined {
    if (!this.#options.client.launch) return this.#probedBackend;
    return this.#backends.find(({ supportsLaunch }) => supportsLaunch);
  }

  async probe(): Promise<void> {
    const { backend } = await selectBackend(this.#backends);
    this.#probedBackend = backend;
    void recordProbe(this.#options.settings, backend.capabilities.writes !== 'direct');
  }

  /** Clears the cached capabilities, because the grants, the manifests or the shell may have changed. */
  clearCapabilityCache(): void {
    this.#cachedCapabilities.clear();
  }

  /** Returns the capabilities of the back end that would run `check`, or the reason why no back end applies. */
  getCapabilities(check: Check): Capabilities | Failure {
    return this.#cachedCapabilities.getOrInsertComputed(getCacheKey(check), () => this.#computeCapabilities(check));
  }

  start(job: Job, check: Check): SessionCheckJob {
    const { contexts, settings } = this.#options;
    const context = contexts.predictContext(check) as ShellContext;
    const { env, umask, descriptors } = context;
    const { expectedMs } = job.prediction;
    const spec: CheckSpec = { check, worktree: job.worktree as string, env, umask, descriptors, expectedMs };
    const checkJob: CheckJob & Required<JobRun> = new CheckJob((signal) =>
      this.#startCheck(spec, job.capabilities, signal, (sandbox) => Object.assign(checkJob, { sandbox })),
    );
    if (!settings.checks.lowPriority) checkJob.promote();
    return Object.assign(checkJob, { context });
  }

  /** Checks the client's permission, acquires a slot, and starts the run in the sandbox passed to `onPermitted`. */
  async #startCheck(
    spec: CheckSpec,
    capabilities: Capabilities,
    signal: AbortSignal,
    onPermitted: (sandbox: ClientSandbox | undefined) => void,
  ): Promise<ActiveRun | Failure> {
    const { client, permissions } = this.#options;
    // A discard must not wait for the client's response.
    const aborted = once(signal, 'abort').then(() => interruptedFailure);
    const decision = await Promise.race([permissions.authorizeJob(spec.check, capabilities), aborted]);
    if ('reason' in decision) return decision;
    const backend = this.#backend;
    // The permission check may have revealed that the client's sandbox is enabled.
    if (backend?.capabilities !== capabilities) return { reason: 'environment-changed', detail: 'sandbox' };
    const { sandbox } = decision;
    const { launch, volatileEnv } = client;
    onPermitted(sandbox);
    const launchVariables = launch && volatileEnv;
    return this.#concurrencyLimit.startRun(backend, { ...spec, sandbox, launch, launchVariables }, signal);
  }

  #computeCapabilities(check: Check): Capabilities | Failure {
    const { client, contexts, permissions, settings } = this.#options;
    const capabilities = this.#backend?.capabilities;
    if (!capabilities || !contexts.hasShell) {
      return { reason: 'no-guess', detail: "the agent's shell had not been observed yet" };
    }
    if (client.canLookUp?.(check) === false) {
      return { reason: 'no-guess', detail: 'prefetch_verify does not run this check' };
    }
    const restriction = client.findRestriction?.(contexts.predictContext(check)?.env ?? {});
    if (restriction) return { reason: 'unavailable', detail: `a job would bypass ${restriction}` };
    if (isExcludedCheck(check, settings.checks)) return { reason: 'not-permitted', detail: 'excluded' };
    return permissions.findDenial(check, capabilities) ?? capabilities;
  }
}
