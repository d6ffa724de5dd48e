import type { Prediction } from '../../engine/job.ts';
import { computeShortHash } from '../../util/hash.ts';
import { ModelState } from '../model-state.ts';
import type { CheckCommand } from './command.ts';

export type CheckTiming = Pick<Prediction, 'expectedMs' | 'jobMs'>;

type DurationKey = Pick<CheckCommand, 'id' | 'isStorable'>;
/** Frozen: a kind is the prefix of a stored row key. */
type DurationRowKind = 'real' | 'job' | 'usable';
type DurationEstimate = { meanMs: number; timing: CheckTiming };
type LogDurationSummary = { mean: number; standardError: number };

/** Frozen: part of a stored row key. */
const familyIdPrefix = 'family ';
/** The median duration of a check in recorded sessions. */
const defaultCheckDurationMs = 3000;
/** Even runs of equal duration are assumed to vary by about 7%. */
const minLogVariance = 0.005;

/** Estimates each command's duration as a real call and as a job, and the fraction of its jobs that are usable. */
export class DurationModel {
  /** Increases whenever an estimate may have changed. */
  revision = 0;
  readonly #realRunState: ModelState;
  readonly #jobState: ModelState;
  readonly #sessionState = new ModelState();
  /** A test suite changes as the agent works, so this session's latest run is the best estimate. */
  readonly #latestMs = new Map<string, number>();
  /** By command family, because a run of one command changes the estimates of the whole family. */
  readonly #estimates = new Map<string, WeakMap<CheckCommand, DurationEstimate>>();

  constructor(modelState: ModelState, jobState = modelState) {
    this.#realRunState = modelState;
    this.#jobState = jobState;
  }

  getTiming(command: CheckCommand): CheckTiming {
    return this.#getEstimate(command).timing;
  }

  /** Returns the geometric mean duration of `command`, which may differ widely from the latest run. */
  getMeanMs(command: CheckCommand): number {
    return this.#getEstimate(command).meanMs;
  }

  #getEstimate(command: CheckCommand): DurationEstimate {
    const familyEstimates = this.#estimates.getOrInsertComputed(command.family, () => new WeakMap());
    return familyEstimates.getOrInsertComputed(command, () => this.#computeEstimate(command));
  }

  /** The estimate for a command that has never run is that of its family. */
  #computeEstimate(command: CheckCommand): DurationEstimate {
    const family = getFamilyDurationKey(command);
    const realSummary = this.#getSummary('real', command);
    const jobSummary = this.#getSummary('job', command);
    const bestSummary =
      realSummary ?? jobSummary ?? this.#getSummary('real', family) ?? this.#getSummary('job', family);
    const meanMs = bestSummary ? Math.exp(bestSummary.mean) : defaultCheckDurationMs;
    const expectedMs = this.#latestMs.get(command.id) ?? meanMs;
    const completedJobSummary = jobSummary ?? this.#getSummary('job', family);
    const jobMs = completedJobSummary && expectedMs * computeSlowdown(realSummary, jobSummary);
    return { meanMs, timing: { expectedMs, jobMs } };
  }

  /** Divides a shell line's `durationMs` among its `commands`, in proportion to their expected durations. */
  recordRealRun(commands: readonly CheckCommand[], durationMs: number): void {
    const expectedDurationsMs = commands.map((command) => this.getTiming(command).expectedMs);
    const totalMs = expectedDurationsMs.reduce((sum, partMs) => sum + partMs, 0);
    for (const [i, command] of commands.entries()) {
      const commandMs = Math.max(1, (durationMs * (expectedDurationsMs[i] ?? 0)) / totalMs);
      this.#addSample('real', command, commandMs);
      this.#latestMs.set(command.id, commandMs);
    }
  }

  recordJobRun(command: CheckCommand, durationMs: number): void {
    this.#addSample('job', command, Math.max(1, durationMs));
    this.#addToRow('usable', command, [1, 0]);
    const slowdownFactor = computeSlowdown(this.#getSummary('real', command), this.#getSummary('job', command));
    this.#latestMs.set(command.id, Math.max(1, durationMs) / slowdownFactor);
  }

  /** Records a persistent failure of a job for `command`. */
  recordFailure(command: CheckCommand): void {
    this.#addToRow('usable', command, [0, 1]);
  }

  /** Returns the fraction of usable jobs. Counts decay, so a suppressed command is eventually retried. */
  getUsableFraction(command: CheckCommand): number {
    const [successCount = 0, failureCount = 0] = this.#getRow('usable', command) ?? [];
    return failureCount > 1.5 && failureCount > successCount
      ? 0
      : (successCount + 1) / (successCount + failureCount + 1);
  }

  /** Durations span orders of magnitude, so the rows sum their logarithms. */
  #addSample(kind: 'real' | 'job', command: CheckCommand, durationMs: number): void {
    this.revision++;
    this.#estimates.delete(command.family);
    for (const key of [command, getFamilyDurationKey(command)])
      this.#addToRow(kind, key, [1, Math.log(durationMs), Math.log(durationMs) ** 2]);
  }

  #getSummary(kind: 'real' | 'job', command: DurationKey): LogDurationSummary | undefined {
    const [runCount = 0, sum = 0, sumOfSquares = 0] = this.#getRow(kind, command) ?? [];
    if (runCount <= 0) return undefined;
    const mean = sum / runCount;
    const squaredDeviations = Math.max(0, sumOfSquares - sum * mean) + minLogVariance;
    return { mean, standardError: Math.sqrt(squaredDeviations / runCount / runCount) };
  }

  #getRow(kind: DurationRowKind, key: DurationKey): readonly number[] | undefined {
    return this.#selectModelState(kind, key).get(`${kind} ${key.id}`);
  }

  #addToRow(kind: DurationRowKind, key: DurationKey, amounts: number[]): void {
    this.#selectModelState(kind, key).add(`${kind} ${key.id}`, amounts);
  }

  #selectModelState(kind: DurationRowKind, { isStorable }: DurationKey): ModelState {
    if (!isStorable) return this.#sessionState;
    return kind === 'real' ? this.#realRunState : this.#jobState;
  }
}

function getFamilyDurationKey({ family, isStorable }: CheckCommand): DurationKey {
  return { id: familyIdPrefix + computeShortHash(family), isStorable };
}

/** Returns the ratio of job duration to real duration, counting only the part beyond the standard error. */
function computeSlowdown(realSummary?: LogDurationSummary, jobSummary?: LogDurationSummary): number {
  if (!realSummary || !jobSummary) return 1;
  return Math.exp(
    Math.max(0, jobSummary.mean - realSummary.mean - Math.hypot(realSummary.standardError, jobSummary.standardError)),
  );
}
