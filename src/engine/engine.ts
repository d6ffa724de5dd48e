import type { Decision, TraceEntry } from './decisions.ts';
import type { AgentEvent, CallId, EngineEvent, JobEvent } from './events.ts';
import type { Failure } from './failure.ts';
import {
  findFirstChangedPath,
  findInvalidation,
  getChangedPaths,
  type InvalidationContext,
  isWrite,
} from './invalidation.ts';
import { type Capabilities, type Job, type JobOutcome, type Prediction, toExecutionMode } from './job.ts';
import { findLookup, isJobRunning, type JobState, type LiveJob, type Lookup } from './job-state.ts';
import { type CacheKey, getCacheKey, listOperations, type Operation } from './operation.ts';
import type { Observation, Predictor } from './predictor.ts';
import { PrefetchAdmission } from './reads/admission.ts';
import { classifyMiss, RetryPolicy } from './retry-policy.ts';
import { blocksJob, defaultMaxConcurrentChecks, type OpenCall, selectChecks } from './scheduling.ts';
import type { Settings } from './settings.ts';
import { BaselineEstimator, checkLifetimeMs, computeJobDeadline, computeJoinDeadline, shouldJoin } from './timing.ts';

export interface EngineOptions {
  /** Returns monotonic time in milliseconds. */
  clock(): number;
  settings: Settings;
  predictors: readonly Predictor[];
  /** Returns the capabilities of the back end for `operation`, or why none applies. The executor checks permission. */
  getCapabilities(operation: Operation): Capabilities | Failure;
  /** How many check jobs may run at a time, not counting joined ones. The default is 2. */
  maxConcurrentChecks?: number;
  findWorktree: InvalidationContext['findWorktree'];
  record(entry: TraceEntry): void;
}

/** Turns events into decisions. Owns the jobs and open calls of one agent session, and does no I/O. */
export class Engine {
  readonly #options: EngineOptions;
  readonly #admission: PrefetchAdmission;
  readonly #context: InvalidationContext;
  readonly #jobs = new Map<CacheKey, LiveJob>();
  readonly #openCalls = new Map<CallId, OpenCall>();
  readonly #baselineEstimator = new BaselineEstimator();
  readonly #retryPolicy = new RetryPolicy();
  #predictedKeys = new Set<CacheKey>();
  #decisions: Decision[] = [];
  #now = 0;
  #epoch = 0;
  #lastJobId = 0;
  #hasEnded = false;

  constructor(options: EngineOptions) {
    this.#options = options;
    this.#admission = new PrefetchAdmission(options.settings);
    this.#context = { findWorktree: options.findWorktree, findServer: (name) => this.#admission.findServer(name) };
  }

  get jobs(): readonly Job[] {
    return [...this.#jobs.values()];
  }

  /** A live view of the calls that have started and not finished. */
  get openCalls(): ReadonlyMap<CallId, Readonly<OpenCall>> {
    return this.#openCalls;
  }

  /** The time at which the next `tick` is due, or infinity. */
  get nextDeadline(): number {
    return this.#jobs
      .values()
      .reduce((earliest, { deadline }) => Math.min(earliest, deadline), Number.POSITIVE_INFINITY);
  }

  /** Pass simultaneous events in one call, so that no job starts between them. */
  handleEvents(...events: EngineEvent[]): Decision[] {
    this.#now = this.#options.clock();
    this.#decisions = [];
    this.#expireJobs();
    for (const event of events) {
      if (isJobEvent(event)) this.#onJobEvent(event);
      else this.#onAgentEvent(event);
    }
    if (!this.#hasEnded) this.#scheduleJobs();
    return this.#decisions;
  }

  #onAgentEvent(agentEvent: AgentEvent): void {
    const event = this.#trackEvent(agentEvent);
    if (!event) return;
    this.#retryPolicy.resumeAll();
    this.#advanceEpoch(event);
    for (const job of this.#jobs.values()) {
      if (job.state.name === 'committing') continue;
      const invalidation = this.#findCollision(event, job) ?? findInvalidation(event, job, this.#context);
      if (invalidation === 'revalidate') this.#decisions.push({ type: 'revalidate', job });
      else if (invalidation) this.#discardJob(job, invalidation);
    }
    this.#admission.observe(event, this.#now);
    for (const predictor of this.#options.predictors) predictor.observe(event, this.#now);
  }

  /** Updates the open calls and the trace. Returns `undefined` for the end of a call that is not open. */
  #trackEvent(event: AgentEvent): Observation | undefined {
    switch (event.type) {
      case 'call-started': {
        const { id, call, turn } = event;
        this.#openCalls.set(id, { call, turn, startedAt: this.#now, lookedUp: new Set(), served: new Set() });
        return event;
      }
      case 'call-backgrounded': {
        const openCall = this.#openCalls.get(event.id);
        if (openCall) openCall.isBackground = true;
        return event;
      }
      case 'call-denied':
        this.#openCalls.delete(event.id);
        for (const key of listOperations(event.call).map(getCacheKey)) {
          const job = this.#jobs.get(key);
          if (job) this.#discardJob(job, { reason: 'not-permitted' });
          else this.#retryPolicy.recordFailure(key, { reason: 'not-permitted' });
        }
        return event;
      case 'call-finished':
        return this.#finishCall(event);
      case 'prompt':
      case 'turn-ended':
        this.#options.record({ at: this.#now, type: event.type });
        return event;
      case 'reset':
        this.#hasEnded ||= event.reason !== 'environment-changed';
        return event;
      default:
        return event;
    }
  }

  #finishCall(event: Extract<AgentEvent, { type: 'call-finished' }>): Observation | undefined {
    const { id, failed, missReason } = event;
    const openCall = this.#openCalls.get(id);
    if (!openCall) return undefined;
    this.#openCalls.delete(id);
    for (const job of this.#jobs.values()) {
      if (job.state.name === 'joined' && job.state.lookup.callId === id)
        this.#discardJob(job, { reason: 'interrupted' });
    }
    const { call, turn, lookedUp, served, startedAt } = openCall;
    const operations = listOperations(call);
    const ms = this.#now - startedAt;
    for (const operation of operations) {
      const key = getCacheKey(operation);
      if (!lookedUp.has(key)) this.#recordMiss(id, operation, missReason ?? this.#getMissReason(operation), 0);
      this.#retryPolicy.clearFailures(key);
    }
    this.#options.record({
      at: this.#now,
      type: 'call',
      call: id,
      turn,
      kind: call.kind,
      work: operations,
      ms,
      failed,
    });
    return { call, ms, served, ...event };
  }

  #advanceEpoch(event: Observation): void {
    let cause: Failure | undefined;
    if (event.type === 'reset') cause = { reason: event.reason };
    else if (event.type !== 'call-started') return;
    else if (getChangedPaths(event.call).length > 0)
      cause = { reason: 'edit', detail: findFirstChangedPath(event.call) };
    else if (event.call.kind === 'mcp' && isWrite(event.call)) cause = { reason: 'write' };
    if (cause) this.#options.record({ at: this.#now, type: 'reset', epoch: ++this.#epoch, ...cause });
  }

  /** Real calls have priority. A job with direct writes continues only if `job` runs the new line's first check. */
  #findCollision(event: Observation, job: LiveJob): Failure | undefined {
    if (event.type !== 'call-started') return undefined;
    const { call } = event;
    if (this.#admission.blocksCall(job, call)) return { reason: 'collision' };
    if (job.capabilities.writes !== 'direct' || !isJobRunning(job)) return undefined;
    if (call.kind !== 'shell' || call.effect === 'none') return undefined;
    const [firstCheck] = call.checks;
    return firstCheck?.isInterceptable && getCacheKey(firstCheck.check) === job.key
      ? undefined
      : { reason: 'collision' };
  }

  #onJobEvent(event: JobEvent): void {
    if (event.type === 'tick') return;
    if (event.type === 'lookup-started') return void this.#startLookup(event);
    const job = this.#jobs
      .values()
      .find((job) => ('job' in event ? job.id === event.job : findLookup(job)?.id === event.lookupId));
    if (!job) return;
    switch (event.type) {
      case 'lookup-cancelled':
        if (job.state.name === 'joined') this.#discardJob(job, { reason: 'interrupted' });
        return;
      case 'job-finished':
        job.state = this.#finishJob(job, event);
        return;
      case 'job-failed':
        // A stale job may restart immediately, because the agent will probably check the invalidating change.
        if (event.failure.reason !== 'stale') this.#retryPolicy.pause(job.key);
        if (event.failure.reason === 'busy') this.#retryPolicy.backOff(job.key, this.#now);
        this.#discardJob(job, event.failure);
        return;
      case 'job-served':
        if ('lookup' in job.state) this.#recordHit(job, job.state.lookup, event.ranMs ?? this.#getRunMs(job));
        return;
    }
  }

  #startLookup({ lookupId, call: callId, operation, slowdown }: Extract<JobEvent, { type: 'lookup-started' }>): void {
    const key = getCacheKey(operation);
    this.#openCalls.get(callId)?.lookedUp.add(key);
    const job = this.#jobs.get(key);
    const lookup = { id: lookupId, callId, startedAt: this.#now, isJoin: job?.state.name === 'running' };
    switch (job?.state.name) {
      case 'running':
        job.state = { name: 'joined', lookup };
        if (!shouldJoin(job, this.#now, slowdown)) return void this.#discardJob(job, { reason: 'slower' });
        job.deadline = computeJoinDeadline(job, this.#now);
        this.#decisions.push({ type: 'join', job, lookupId });
        return;
      case 'ready':
        job.state = this.#startCommit(job, lookup);
        return;
      case 'joined':
      case 'committing':
      case undefined:
        this.#failLookup(lookup, operation, this.#getMissReason(operation));
    }
  }

  /** Returns the next state of `job`. */
  #finishJob(job: LiveJob, { result, cpuMs, callMs }: Extract<JobEvent, { type: 'job-finished' }>): JobState {
    if (!isJobRunning(job)) return job.state;
    const { operation } = job.prediction;
    Object.assign(job, { finishedAt: this.#now, result, cpuMs, callMs });
    this.#admission.onJobFinished(job, this.#now);
    // A read's lifetime starts with its request, because the server may have computed the response at any time since.
    job.deadline =
      operation.kind === 'read'
        ? job.startedAt + this.#admission.getLifetimeMs(operation)
        : this.#now + checkLifetimeMs;
    this.#options.record({ at: this.#now, type: 'ready', job: job.id, ranMs: this.#getRunMs(job), cpuMs });
    return job.state.name === 'joined' ? this.#startCommit(job, job.state.lookup) : { name: 'ready' };
  }

  #startCommit(job: LiveJob, lookup: Lookup): JobState {
    job.deadline = Number.POSITIVE_INFINITY;
    this.#decisions.push({ type: 'serve', job, lookupId: lookup.id });
    return { name: 'committing', lookup };
  }

  #recordHit(job: LiveJob, { callId, startedAt, isJoin }: Lookup, ranMs: number): void {
    const { operation } = job.prediction;
    const waitedMs = this.#now - startedAt;
    const hiddenMs = this.#baselineEstimator.estimateMs(job, ranMs, waitedMs) - waitedMs;
    const type = isJoin ? 'join' : 'hit';
    this.#openCalls.get(callId)?.served.add(job.key);
    this.#options.record({ at: this.#now, type, job: job.id, call: callId, work: operation, hiddenMs, waitedMs });
    this.#completeJob({ job, served: true, ranMs, hiddenMs });
  }

  #discardJob(job: LiveJob, failure: Failure): void {
    const { id, cpuMs, key, prediction } = job;
    const ranMs = this.#getRunMs(job);
    this.#retryPolicy.recordFailure(key, failure);
    this.#options.record({
      at: this.#now,
      type: 'discard',
      job: id,
      work: prediction.operation,
      ranMs,
      cpuMs,
      ...failure,
    });
    this.#decisions.push({ type: 'cancel', job, failure });
    this.#completeJob({ job, served: false, ranMs, failure });
    if ('lookup' in job.state) this.#failLookup(job.state.lookup, prediction.operation, failure);
  }

  #failLookup({ id, callId, startedAt }: Lookup, operation: Operation, failure: Failure): void {
    this.#recordMiss(callId, operation, failure, this.#now - startedAt);
    // The real check runs next, and may change any state that a job with direct writes has read.
    for (const job of operation.kind === 'check' ? this.#jobs.values() : []) {
      if (job.capabilities.writes === 'direct' && !findLookup(job)) this.#discardJob(job, { reason: 'side-effect' });
    }
    this.#decisions.push({ type: 'miss', lookupId: id, failure });
  }

  #getRunMs({ startedAt, finishedAt = this.#now }: Job): number {
    return finishedAt - startedAt;
  }

  #completeJob(outcome: JobOutcome): void {
    this.#jobs.delete(outcome.job.key);
    this.#admission.onJobCompleted(outcome, this.#now);
    for (const predictor of this.#options.predictors) predictor.onJobCompleted(outcome, this.#now);
  }

  #expireJobs(): void {
    for (const job of this.#jobs.values()) {
      if (job.deadline > this.#now) continue;
      this.#retryPolicy.pause(job.key);
      this.#discardJob(job, { reason: isJobRunning(job) ? 'deadline' : 'expired' });
    }
  }

  #getMissReason(operation: Operation): Failure {
    const capabilities = this.#options.getCapabilities(operation);
    if ('reason' in capabilities) return capabilities;
    const key = getCacheKey(operation);
    if (this.#jobs.has(key)) return { reason: 'unclaimed' };
    if (this.#findBlockingCall(operation, capabilities)?.isBackground)
      return { reason: operation.kind === 'read' ? 'write' : 'side-effect', detail: 'a background command is running' };
    const backOffReason =
      operation.kind === 'read' ? this.#admission.findBackOffReason(operation, this.#now) : undefined;
    return this.#retryPolicy.findLastFailure(key) ?? backOffReason ?? classifyMiss(operation, this.#jobs.values());
  }

  #recordMiss(callId: CallId, operation: Operation, failure: Failure, waitedMs: number): void {
    this.#options.record({ at: this.#now, type: 'miss', call: callId, work: operation, waitedMs, ...failure });
  }

  #findBlockingCall(operation: Operation, capabilities: Capabilities): OpenCall | undefined {
    return this.#openCalls.values().find((openCall) => blocksJob(openCall, operation, capabilities, this.#context));
  }

  #isAdmitted(operation: Operation): boolean {
    const key = getCacheKey(operation);
    if (this.#jobs.has(key)) return true;
    if (this.#retryPolicy.isSuppressed(key, this.#now)) return false;
    if (operation.kind === 'read' && !this.#admission.isAdmitted(operation, this.#now)) return false;
    const capabilities = this.#options.getCapabilities(operation);
    return !('reason' in capabilities) && !this.#findBlockingCall(operation, capabilities);
  }

  #scheduleJobs(): void {
    const isAdmitted = (operation: Operation) => this.#isAdmitted(operation);
    const state = { now: this.#now, jobs: this.jobs, isAdmitted };
    const predictions = this.#options.predictors
      .flatMap((predictor) => predictor.predict(state))
      .filter((prediction) => this.#admission.meetsMinLatency(prediction) && isAdmitted(prediction.operation));
    for (const { operation, probability, rationale } of predictions) {
      if (this.#predictedKeys.has(getCacheKey(operation))) continue;
      this.#options.record({ at: this.#now, type: 'guess', work: operation, probability, why: rationale });
    }
    this.#predictedKeys = new Set(predictions.map(({ operation }) => getCacheKey(operation)));
    this.#scheduleChecks(predictions.filter(({ operation }) => operation.kind === 'check'));
    for (const prediction of predictions) {
      const { operation } = prediction;
      if (operation.kind !== 'read' || this.#jobs.has(getCacheKey(operation))) continue;
      if (!this.#admission.hasCapacity(operation, this.#now)) continue;
      this.#admission.onJobStarted(operation, this.#now);
      this.#startJob(prediction);
    }
  }

  #scheduleChecks(predictions: readonly Prediction[]): void {
    const runningJobs = [...this.#jobs.values()].filter(
      (job) => job.prediction.operation.kind === 'check' && isJobRunning(job),
    );
    if (predictions.length + runningJobs.length === 0) return;
    const calledKeys = new Set(this.#openCalls.values().flatMap(({ call }) => listOperations(call).map(getCacheKey)));
    const unfinishedPredictions = predictions.filter(({ operation }) => {
      const job = this.#jobs.get(getCacheKey(operation));
      return !job || isJobRunning(job);
    });
    const { maxConcurrentChecks = defaultMaxConcurrentChecks } = this.#options;
    const selectedPredictions = selectChecks(
      unfinishedPredictions,
      runningJobs,
      calledKeys,
      maxConcurrentChecks,
      (operation) => {
        const capabilities = this.#options.getCapabilities(operation);
        return 'writes' in capabilities && capabilities.writes === 'direct';
      },
    );
    for (const job of runningJobs) if (!selectedPredictions.has(job.key)) this.#discardJob(job, { reason: 'unlikely' });
    for (const [key, prediction] of selectedPredictions) if (!this.#jobs.has(key)) this.#startJob(prediction);
  }

  #startJob(prediction: Prediction): void {
    const { operation, probability, rationale } = prediction;
    const job: LiveJob = {
      id: ++this.#lastJobId,
      key: getCacheKey(operation),
      prediction,
      capabilities: this.#options.getCapabilities(operation) as Capabilities,
      worktree: operation.kind === 'check' ? this.#options.findWorktree(operation.cwd) : undefined,
      startedAt: this.#now,
      state: { name: 'running' },
      deadline: computeJobDeadline(prediction, this.#now),
    };
    this.#jobs.set(job.key, job);
    const details = { probability, why: rationale, way: toExecutionMode(job.capabilities), epoch: this.#epoch };
    this.#options.record({ at: this.#now, type: 'launch', job: job.id, work: operation, ...details });
    this.#decisions.push({ type: 'start', job });
  }
}

function isJobEvent(event: EngineEvent): event is JobEvent {
  return event.type === 'tick' || 'lookupId' in event || 'job' in event;
}
