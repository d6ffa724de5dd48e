import type { Decision } from '../engine/decisions.ts';
import type { Engine } from '../engine/engine.ts';
import type { CallId, EngineEvent, LookupId } from '../engine/events.ts';
import { changesCode } from '../engine/invalidation.ts';
import type { Job, JobId } from '../engine/job.ts';
import { type Call, listOperations, type Operation } from '../engine/operation.ts';
import { untimedDefaults } from './trace-format.ts';

export interface Timer {
  dueAt: number;
  run(): void;
}

/** A manually advanced clock with timers. */
export class VirtualClock {
  now = 0;
  readonly #timers = new Set<Timer>();

  schedule(time: number, run: () => void): Timer {
    const timer = { dueAt: time, run };
    this.#timers.add(timer);
    return timer;
  }

  cancel(timer: Timer | undefined): void {
    if (timer) this.#timers.delete(timer);
  }

  /** Runs the earliest timer that is due by `limit`. Returns false if there is none. */
  runNext(limit = Number.POSITIVE_INFINITY): boolean {
    let nextTimer: Timer | undefined;
    for (const timer of this.#timers)
      if (timer.dueAt <= limit && (!nextTimer || timer.dueAt < nextTimer.dueAt)) nextTimer = timer;
    if (!nextTimer || nextTimer.dueAt === Number.POSITIVE_INFINITY) return false;
    this.#timers.delete(nextTimer);
    this.now = Math.max(this.now, nextTimer.dueAt);
    nextTimer.run();
    return true;
  }

  advanceTo(time: number): void {
    while (this.runNext(time));
    this.now = Math.max(this.now, time);
  }
}

const defaultCheckMs = 3000;

/** The last recorded duration of each command and tool, which is the duration of its simulated jobs. */
export class RecordedDurations {
  readonly #lastMs = new Map<string, number>();

  /** A check without a recorded duration runs until cancellation. */
  getDuration(operation: Operation): number {
    return (
      this.#lastMs.get(getDurationKey(operation)) ??
      (operation.kind === 'read' ? untimedDefaults.callMs : Number.POSITIVE_INFINITY)
    );
  }

  setDuration(operation: Operation, ms: number): void {
    this.#lastMs.set(getDurationKey(operation), ms);
  }

  /** Splits the duration `ms` of a shell line among its checks, in proportion to their last durations. */
  splitDuration(operations: readonly Operation[], ms: number): number[] {
    const weights = operations.map((operation) => 1 + (this.#lastMs.get(getDurationKey(operation)) ?? defaultCheckMs));
    const total = weights.reduce((sum, weight) => sum + weight, 0);
    return weights.map((weight) => (ms * weight) / total);
  }
}

function getDurationKey(operation: Operation): string {
  return operation.kind === 'read' ? `${operation.server}\0${operation.tool}` : operation.argv.join('\0');
}

/** An operation of a recorded call that a job could serve, and its outcome. */
export interface SimulatedOperation {
  operation: Operation;
  /** The recorded duration. */
  ms: number;
  /** The hidden latency. Negative if the call joined a job that then failed. */
  hiddenMs: number;
  served: boolean;
}

export interface SimulatedCall {
  id: CallId;
  call: Call;
  failed: boolean;
  startedAt: number;
  operations: SimulatedOperation[];
  isFinished: boolean;
}

export interface SimulatedJob {
  job: Job;
  servedTo?: CallId;
  hiddenMs: number;
  wastedMs: number;
}

interface RunningJob {
  simulated: SimulatedJob;
  ms: number;
  changeCountAtStart: number;
  finishTimer: Timer;
}

interface PendingLookup {
  simulated: SimulatedCall;
  target: SimulatedOperation;
  startedAt: number;
}

/** Replaces the runners and the agent's shell: applies the engine's decisions without executing anything. */
export class Simulator {
  readonly #engine: Engine;
  readonly #clock: VirtualClock;
  readonly #durations: RecordedDurations;
  readonly #onStart: (job: SimulatedJob) => void;
  readonly #jobs = new Map<JobId, RunningJob>();
  readonly #lookups = new Map<LookupId, PendingLookup>();
  #tickTimer: Timer | undefined;
  #lastLookupId = 0;
  #changeCount = 0;

  constructor(engine: Engine, clock: VirtualClock, durations: RecordedDurations, onStart: (job: SimulatedJob) => void) {
    this.#engine = engine;
    this.#clock = clock;
    this.#durations = durations;
    this.#onStart = onStart;
  }

  send(...events: EngineEvent[]): void {
    const responses = this.#engine
      .handleEvents(...events)
      .map((decision) => this.#applyDecision(decision))
      .filter((response) => response !== undefined);
    if (responses.length > 0) return void this.send(...responses);
    this.#clock.cancel(this.#tickTimer);
    const { nextDeadline } = this.#engine;
    if (Number.isFinite(nextDeadline))
      this.#tickTimer = this.#clock.schedule(nextDeadline, () => this.send({ type: 'tick' }));
  }

  /** Starts a call of recorded duration `ms`. The caller must send the returned `lookups`. */
  startCall(id: CallId, call: Call, ms: number, failed: boolean): { simulated: SimulatedCall; lookups: EngineEvent[] } {
    const callOperations = listOperations(call);
    const operationDurationsMs = this.#durations.splitDuration(callOperations, ms);
    const operations = callOperations.map((operation, index) => ({
      operation,
      ms: operationDurationsMs[index] ?? 0,
      hiddenMs: 0,
      served: false,
    }));
    const simulated = { id, call, failed, startedAt: this.#clock.now, operations, isFinished: false };
    if (operations[0]) return { simulated, lookups: [this.#startLookup(simulated, operations[0])] };
    this.#clock.schedule(this.#clock.now + ms, () => {
      simulated.isFinished = true;
    });
    return { simulated, lookups: [] };
  }

  /** Advances the clock until the call finishes, which is earlier than recorded for a served call. */
  waitForCall(simulated: SimulatedCall): void {
    while (!simulated.isFinished && this.#clock.runNext());
  }

  endCall(simulated: SimulatedCall, result: string | undefined): void {
    for (const { operation, ms } of simulated.operations) this.#durations.setDuration(operation, ms);
    if (changesCode(simulated.call)) this.#changeCount++;
    this.send({ type: 'call-finished', id: simulated.id, failed: simulated.failed, result });
  }

  #startLookup(simulated: SimulatedCall, target: SimulatedOperation): EngineEvent {
    const lookupId = ++this.#lastLookupId;
    this.#lookups.set(lookupId, { simulated, target, startedAt: this.#clock.now });
    return { type: 'lookup-started', lookupId, call: simulated.id, operation: target.operation };
  }

  #applyDecision(decision: Decision): EngineEvent | undefined {
    if (decision.type === 'start') return void this.#startJob(decision.job);
    if (decision.type === 'miss') return void this.#completeLookup(decision.lookupId, this.#clock.now);
    const { id, startedAt } = decision.job;
    const runningJob = this.#jobs.get(id) as RunningJob;
    switch (decision.type) {
      case 'cancel':
        runningJob.simulated.wastedMs = Math.min(runningJob.ms, this.#clock.now - startedAt);
        this.#clock.cancel(runningJob.finishTimer);
        this.#jobs.delete(id);
        return undefined;
      case 'revalidate':
        if (runningJob.changeCountAtStart === this.#changeCount) return undefined;
        return { type: 'job-failed', job: id, failure: { reason: 'stale' } };
      case 'join':
        // This run's duration is unknown until the real call occurs in the trace.
        runningJob.ms = (this.#lookups.get(decision.lookupId) as PendingLookup).target.ms;
        this.#clock.cancel(runningJob.finishTimer);
        runningJob.finishTimer = this.#scheduleFinish(startedAt + runningJob.ms, id);
        return undefined;
      case 'serve':
        return this.#serveJob(runningJob, decision.lookupId);
    }
  }

  #startJob(job: Job): void {
    const ms = this.#durations.getDuration(job.prediction.operation);
    const simulated = { job, hiddenMs: 0, wastedMs: 0 };
    const finishTimer = this.#scheduleFinish(job.startedAt + ms, job.id);
    this.#jobs.set(job.id, { simulated, ms, changeCountAtStart: this.#changeCount, finishTimer });
    this.#onStart(simulated);
  }

  #scheduleFinish(time: number, job: JobId): Timer {
    return this.#clock.schedule(time, () => this.send({ type: 'job-finished', job }));
  }

  #serveJob({ simulated }: RunningJob, lookupId: LookupId): EngineEvent | undefined {
    const { id, startedAt } = simulated.job;
    const { simulated: call, target } = this.#lookups.get(lookupId) as PendingLookup;
    if (target.operation.kind === 'read' && call.failed)
      return { type: 'job-failed', job: id, failure: { reason: 'error' } };
    // A live lookup validates the job, and fails if an earlier command of the same line has changed its inputs.
    const lineCheck = call.call.kind === 'shell' ? call.call.checks[call.operations.indexOf(target)] : undefined;
    if (lineCheck?.followsFileChange && changesCode(call.call) && startedAt <= call.startedAt)
      return { type: 'job-failed', job: id, failure: { reason: 'stale' } };
    this.#jobs.delete(id);
    this.#completeLookup(lookupId, startedAt, { type: 'job-served', job: id, ranMs: target.ms });
    target.served = true;
    simulated.servedTo = call.id;
    simulated.hiddenMs = target.hiddenMs;
    return undefined;
  }

  /** Completes a lookup with a run that started at `runStartedAt`, and then starts the call's next lookup. */
  #completeLookup(lookupId: LookupId, runStartedAt: number, ...events: EngineEvent[]): void {
    const { simulated, target, startedAt: lookupStartedAt } = this.#lookups.get(lookupId) as PendingLookup;
    const finishedAt = Math.max(this.#clock.now, runStartedAt + target.ms);
    target.hiddenMs = target.ms - (finishedAt - lookupStartedAt);
    this.#lookups.delete(lookupId);
    this.#clock.schedule(finishedAt, () => {
      const nextOperation = simulated.operations[simulated.operations.indexOf(target) + 1];
      if (nextOperation) events.push(this.#startLookup(simulated, nextOperation));
      simulated.isFinished = !nextOperation;
      if (events.length > 0) this.send(...events);
    });
  }
}
