import { join } from 'node:path';
import type { Failure } from '../../engine/failure.ts';
import { type CacheKey, getCacheKey } from '../../engine/operation.ts';
import { acquireLease, type Lease, removeStaleLeases } from '../../platform/leases.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { OutputCapture } from '../capture.ts';
import { findContentionFailure } from '../cpu-contention.ts';
import {
  type ActiveRun,
  type BackendOptions,
  type CheckSpec,
  interruptedFailure,
  type RunnerBackend,
  type RunResult,
} from '../runner.ts';
import { SupervisorClient } from '../supervisor/client.ts';
import { WorktreeValidator } from '../validation/worktree-validator.ts';

/** A stale job is restarted at once, so a check that invalidates itself by writing a file would run forever. */
const maxStaleRuns = 3;

interface InPlaceRunOptions {
  stateDir: string;
  /** The termination of the previous run in the same worktree. */
  previousTermination: Promise<void> | undefined;
  /** Records whether files changed while the command ran. Returns `change`, or the failure that replaces `change`. */
  recordChange(change: Failure | undefined): Failure | undefined;
}

/** Runs checks directly in the worktree, as a watch mode does. */
export class InPlaceBackend implements RunnerBackend {
  readonly capabilities = { writes: 'direct', validation: 'worktree' } as const;
  readonly supportsLaunch = true;
  readonly #stateDir: string;
  readonly #staleRunCounts = new Map<CacheKey, number>();
  /** The termination of the latest run, by worktree. */
  readonly #terminations = new Map<string, Promise<void>>();

  constructor({ stateDir }: BackendOptions) {
    this.#stateDir = stateDir;
  }

  async probe(): Promise<undefined> {}

  start(spec: CheckSpec, signal: AbortSignal): ActiveRun {
    const run = new InPlaceRun(spec, signal, {
      stateDir: this.#stateDir,
      previousTermination: this.#terminations.get(spec.worktree),
      recordChange: (change) => this.#recordChange(getCacheKey(spec.check), change),
    });
    this.#terminations.set(spec.worktree, run.terminated);
    return run;
  }

  #recordChange(cacheKey: CacheKey, change: Failure | undefined): Failure | undefined {
    if (change?.reason !== 'stale') {
      this.#staleRunCounts.delete(cacheKey);
      return change;
    }
    const staleRunCount = (this.#staleRunCounts.get(cacheKey) ?? 0) + 1;
    this.#staleRunCounts.set(cacheKey, staleRunCount);
    return staleRunCount < maxStaleRuns ? change : { reason: 'writes-files', detail: change.detail };
  }
}

class InPlaceRun implements ActiveRun {
  readonly result: Promise<RunResult | Failure>;
  readonly terminated: Promise<void>;
  readonly #spec: CheckSpec;
  readonly #options: InPlaceRunOptions;
  #lease: Lease | undefined;
  #supervisor: SupervisorClient | undefined;
  #capture: OutputCapture | undefined;
  #validator: WorktreeValidator | undefined;
  /** The first failure, which is final. */
  #failure: Failure | undefined;
  #isPromoted = false;
  #isJoined = false;
  #isFinished = false;
  #isCommitted = false;

  constructor(spec: CheckSpec, signal: AbortSignal, options: InPlaceRunOptions) {
    this.#spec = spec;
    this.#options = options;
    signal.addEventListener('abort', () => {
      if (this.#isFinished) return;
      this.#failure ??= interruptedFailure;
      void this.#supervisor?.stop();
    });
    this.result = this.#execute()
      .catch((error): Failure => ({ reason: 'error', detail: getErrorMessage(error) }))
      .then(async (result) => {
        if (!('reason' in result)) return result;
        this.#failure ??= result;
        await this.#supervisor?.stop();
        return this.#failure;
      });
    this.terminated = this.result.then((result) => ('reason' in result ? this.#releaseResources() : undefined));
  }

  promote(): void {
    this.#isPromoted = true;
    // A run that is promoted before its command starts may have no lookup waiting.
    this.#isJoined = this.#validator !== undefined;
    this.#supervisor?.promote();
  }

  async validate(): Promise<Failure | undefined> {
    if (this.#failure) return this.#failure;
    const wasRunning = !this.#isFinished;
    const change = await this.#validator?.findChange();
    if (change) this.#failure ??= wasRunning ? this.#options.recordChange(change) : change;
    return this.#failure;
  }

  async #execute(): Promise<RunResult | Failure> {
    const spec = this.#spec;
    const { check, env, umask, launchVariables } = spec;
    const { stateDir, previousTermination, recordChange } = this.#options;
    await previousTermination;
    const jobsDir = join(stateDir, 'in-place');
    removeStaleLeases(jobsDir);
    this.#lease = await acquireLease(jobsDir, 'job');
    const { dir } = this.#lease;
    this.#supervisor = await SupervisorClient.start(dir, spec);
    // A sandboxed process can write only to the FIFOs in the job's directory, not to its regular files.
    const descriptors = spec.launch || spec.sandbox ? ({ stdout: 'pipe', stderr: 'pipe' } as const) : spec.descriptors;
    const capture = await OutputCapture.open(dir, { check, descriptors });
    this.#capture = capture;
    if (!this.#failure) this.#validator = await WorktreeValidator.create(spec, stateDir, dir);
    if (this.#failure || !this.#validator) return interruptedFailure;

    const inheritedVariables = Object.keys(env).filter((name) => launchVariables?.test(name) && !(name in check.env));
    const { argv, cwd } = check;
    this.#supervisor.runCommand({
      argv,
      cwd,
      env,
      umask,
      capturePaths: capture.capturePaths,
      inheritedVariables,
      isPromoted: this.#isPromoted,
    });
    const status = await Promise.race([this.#supervisor.exitStatus, capture.overflow]);
    if ('reason' in status) return status;
    if (status.type === 'orphaned-processes')
      return { reason: 'tainted', detail: 'a child process outlived the command' };
    if (status.type !== 'exited') return { reason: 'error', detail: status.detail };

    const { exitCode, cpuMs } = status;
    this.#failure ??= capture.finish();
    this.#failure ??= findContentionFailure(check, status.contention, capture.getOutput(exitCode, descriptors));
    // If a lookup is already waiting, this scan is also the validation of its commit.
    const isScanForLookup = this.#isJoined;
    const change = this.#failure ? undefined : await this.#validator.finish(isScanForLookup);
    this.#failure ??= recordChange(change);
    // A later lookup repeats the scan, and must not wait longer than for the command itself.
    if (!this.#isPromoted && this.#validator.scanMs > spec.expectedMs) {
      this.#failure ??= { reason: 'slower', detail: 'scanning the worktree takes longer than the command' };
    }
    if (this.#failure) return this.#failure;
    this.#isFinished = true;
    return {
      cpuMs,
      output: { getFiles: (requested) => this.#failure ?? capture.getOutput(exitCode, requested) },
      dependencies: { validate: () => this.validate() },
      writeSet: { commit: () => this.#commit(isScanForLookup) },
      [Symbol.asyncDispose]: async () => this.#releaseResources(),
    };
  }

  /** The writes are already in the worktree, so a commit only validates. */
  async #commit(isValidated: boolean): Promise<Failure | undefined> {
    const failure = isValidated ? this.#failure : await this.validate();
    this.#isCommitted = !failure;
    return failure;
  }

  #releaseResources(): void {
    this.#failure ??= interruptedFailure;
    this.#capture?.close();
    this.#validator?.close(this.#isCommitted);
    this.#lease?.release();
  }
}
