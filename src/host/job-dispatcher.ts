import type { Decision } from '../engine/decisions.ts';
import type { Engine } from '../engine/engine.ts';
import type { CallId, EngineEvent, LookupId } from '../engine/events.ts';
import type { Failure } from '../engine/failure.ts';
import type { Job, JobId } from '../engine/job.ts';
import type { LiveJob } from '../engine/job-state.ts';
import { getCacheKey, type Operation } from '../engine/operation.ts';
import type { RunOutcome } from '../runner/runner.ts';
import { reportInternalError } from './crash-handler.ts';

/** The execution of a job. No promise rejects. The optional members apply to checks only. */
export interface JobRun {
  /** Resolves with the result, or with the failure that prevented one. */
  readonly done: Promise<RunOutcome>;
  /** Raises the run to the priority of a real call. */
  promote?(): void;
  /** Returns the measured ratio of isolated to real duration so far. */
  getSlowdown?(): number | undefined;
  /** Validates the dependencies recorded so far. */
  validate?(): Promise<Failure | undefined>;
  /** Stops the run and deletes its result. Resolves once the run's processes have exited. */
  discard(): Promise<void>;
}

export interface ActiveJob<Execution extends JobRun = JobRun> {
  job: Job;
  run: Execution;
}

/** Executes the engine's decisions, and reports their outcomes to the engine. */
export class JobDispatcher {
  readonly #engine: Engine;
  readonly #startRun: (job: Job) => JobRun;
  readonly #activeJobs = new Map<JobId, ActiveJob>();
  readonly #lookupResolvers = new Map<LookupId, (job: Job | undefined) => void>();
  readonly #pendingDiscards = new Map<Promise<void>, Job>();
  /** The jobs being revalidated, and whether files have changed again since that validation began. */
  readonly #revalidations = new Map<JobId, boolean>();
  #tickTimer: NodeJS.Timeout | undefined;
  #lastLookupId = 0;
  #isDisabled = false;

  constructor(engine: Engine, startRun: (job: Job) => JobRun) {
    this.#engine = engine;
    this.#startRun = startRun;
  }

  dispatch(event: EngineEvent): void {
    if (this.#isDisabled) return;
    try {
      for (const decision of this.#engine.handleEvents(event)) this.#applyDecision(decision);
      clearTimeout(this.#tickTimer);
      const delayMs = this.#engine.nextDeadline - performance.now() + 1;
      if (Number.isFinite(delayMs))
        this.#tickTimer = setTimeout(() => this.dispatch({ type: 'tick' }), delayMs).unref();
    } catch (error) {
      // After an internal error, every call of the session runs normally.
      reportInternalError(error);
      this.#disable();
    }
  }

  findJob(operation: Operation): ActiveJob | undefined {
    const key = getCacheKey(operation);
    return this.#activeJobs.values().find(({ job }) => job.key === key);
  }

  /** Resolves with a finished job, which the caller must pass to `completeJob`, or with `undefined` on a miss. */
  async lookUp(callId: CallId, operation: Operation, cancelled?: Promise<void>): Promise<ActiveJob | undefined> {
    if (this.#isDisabled) return undefined;
    const lookupId = ++this.#lastLookupId;
    const { promise, resolve } = Promise.withResolvers<Job | undefined>();
    this.#lookupResolvers.set(lookupId, resolve);
    void cancelled?.then(
      () => this.#lookupResolvers.has(lookupId) && this.dispatch({ type: 'lookup-cancelled', lookupId }),
    );
    const slowdown = this.findJob(operation)?.run.getSlowdown?.();
    this.dispatch({ type: 'lookup-started', lookupId, call: callId, operation, slowdown });
    const job = await promise;
    return job && this.#activeJobs.get(job.id);
  }

  /** Without a `failure`, the job counts as served and the caller must discard its run. */
  completeJob({ id }: Job, failure?: Failure): void {
    if (!failure) this.#activeJobs.delete(id);
    this.dispatch(failure ? { type: 'job-failed', job: id, failure } : { type: 'job-served', job: id });
  }

  /** Resolves once no cancelled job can write to the real worktree. */
  async waitForCancelledJobs(): Promise<void> {
    await Promise.all(
      [...this.#pendingDiscards].flatMap(([discard, job]) => (job.capabilities.writes === 'direct' ? discard : [])),
    );
  }

  async close(): Promise<void> {
    this.dispatch({ type: 'reset', reason: 'session-ended' });
    this.#disable();
    await Promise.all(this.#pendingDiscards.keys());
  }

  #applyDecision(decision: Decision): void {
    switch (decision.type) {
      case 'start':
        this.#startJob(decision.job);
        break;
      case 'cancel':
        this.#cancelJob(decision.job.id);
        break;
      case 'revalidate':
        void this.#revalidateJob(decision.job);
        break;
      case 'join':
        this.#activeJobs.get(decision.job.id)?.run.promote?.();
        // The agent must not wait for a job that is already stale.
        void this.#revalidateJob(decision.job);
        break;
      case 'serve':
        this.#resolveLookup(decision.lookupId, decision.job);
        break;
      case 'miss':
        this.#resolveLookup(decision.lookupId, undefined);
        break;
    }
  }

  #startJob(job: Job): void {
    const run = this.#startRun(job);
    this.#activeJobs.set(job.id, { job, run });
    void run.done.then((outcome) => {
      if (!this.#activeJobs.has(job.id)) return;
      this.dispatch({
        type: 'failure' in outcome ? 'job-failed' : 'job-finished',
        job: job.id,
        ...outcome,
      } as EngineEvent);
    });
  }

  #cancelJob(id: JobId): void {
    const activeJob = this.#activeJobs.get(id);
    if (!activeJob) return;
    this.#activeJobs.delete(id);
    const discard = activeJob.run.discard().finally(() => this.#pendingDiscards.delete(discard));
    this.#pendingDiscards.set(discard, activeJob.job);
  }

  async #revalidateJob(job: Readonly<LiveJob>): Promise<void> {
    const isInProgress = this.#revalidations.has(job.id);
    this.#revalidations.set(job.id, true);
    if (isInProgress) return;
    while (this.#revalidations.get(job.id)) {
      this.#revalidations.set(job.id, false);
      const failure = await this.#activeJobs.get(job.id)?.run.validate?.();
      // A commit changes files itself, and does its own validation.
      if (failure && job.state.name !== 'committing') this.completeJob(job, failure);
    }
    this.#revalidations.delete(job.id);
  }

  #resolveLookup(lookupId: LookupId, job: Job | undefined): void {
    this.#lookupResolvers.get(lookupId)?.(job);
    this.#lookupResolvers.delete(lookupId);
  }

  #disable(): void {
    this.#isDisabled = true;
    clearTimeout(this.#tickTimer);
    for (const id of this.#activeJobs.keys()) this.#cancelJob(id);
    for (const lookupId of this.#lookupResolvers.keys()) this.#resolveLookup(lookupId, undefined);
  }
}
