import type { CallId } from '../engine/events.ts';
import type { FailureReason } from '../engine/failure.ts';
import type { JobId } from '../engine/job.ts';
import { addRowToSums, type CounterSet, type MetricKey, type MetricRow, serializeMetricKey } from './summary.ts';
import { type StoredEntry, type StoredEntryOfType, toMetricKey } from './trace-format.ts';

/** The latency removed from an open call so far. Negative if the call was delayed. */
interface CallSavings {
  ms: number;
  metricKey: MetricKey;
  isServed: boolean;
}

/** Overlapping calls, which the agent waited for together. */
interface ParallelBatch {
  endedAt: number;
  /** The end time without speculation, including the savings of earlier batches. */
  baselineEndAt: number;
  priorSavedMs: number;
  /** Set if the last call was a read. */
  turn: string | undefined;
  /** The key whose savings are reduced if a parallel call takes longer. */
  metricKey: MetricKey | undefined;
}

const overheadKey: MetricKey = { kind: 'overhead', server: '', name: '' };
const startFailureReasons = new Set<FailureReason>(['not-permitted', 'unavailable', 'busy']);
/** The maximum rounding error of stored timestamps. */
const roundingErrorMs = 0.02;
/** A call above this ratio to its last real run had a larger workload. A smaller slowdown counts as overhead. */
const maxSlowdownRatio = 1.5;
const maxBatches = 256;
const maxMetricKeys = 1000;

/** Converts one session's trace entries to counters. Every reported metric is derived from these. */
export class SavingsAccumulator {
  readonly #rows = new Map<string, MetricRow>();
  readonly #jobs = new Map<JobId, { name: string; startedAt: number; readyAt?: number }>();
  /** The mean number of busy cores in each command's last finished job. */
  readonly #coreCountByCommand = new Map<string, number>();
  readonly #savingsByCall = new Map<CallId, CallSavings>();
  /** The duration of the last call with the same checks in which none was served. */
  readonly #baselineMsByOperations = new Map<string, number>();
  readonly #batches: ParallelBatch[] = [];
  #savedMs = 0;

  get rows(): MetricRow[] {
    return [...this.#rows.values()];
  }

  /** Adds `entry` to the totals, and returns the increment. */
  addEntry(entry: StoredEntry): MetricRow | undefined {
    const row = this.#computeRow(entry);
    if (!row) return undefined;
    const hasCapacity = this.#rows.size < maxMetricKeys || this.#rows.has(serializeMetricKey(row));
    if (!hasCapacity) row.metricKey = { ...row.metricKey, name: '(others)' };
    addRowToSums(this.#rows, serializeMetricKey(row), row);
    return row;
  }

  #computeRow(entry: StoredEntry): MetricRow | undefined {
    switch (entry.type) {
      case 'launch':
        this.#jobs.set(entry.job, { name: toMetricKey(entry.work).name, startedAt: entry.at });
        return { metricKey: toMetricKey(entry.work), counters: { launched: 1 } };
      case 'ready':
        this.#recordReady(entry);
        return undefined;
      case 'hit':
      case 'join':
        return this.#recordServed(entry);
      case 'miss':
        return this.#recordMiss(entry);
      case 'discard':
        return { metricKey: toMetricKey(entry.work), counters: this.#recordDiscard(entry) };
      case 'call':
        return this.#recordCallEnd(entry);
      case 'overhead':
        return { metricKey: overheadKey, counters: { savedMs: -entry.ms, delayMs: entry.ms } };
      default:
        return undefined;
    }
  }

  #recordReady({ at, job, ranMs, cpuMs }: StoredEntryOfType<'ready'>): void {
    const name = this.#jobs.get(job)?.name ?? '';
    this.#jobs.set(job, { name, startedAt: at - ranMs, readyAt: at });
    if (cpuMs !== undefined && ranMs > 0) this.#coreCountByCommand.set(name, cpuMs / ranMs);
  }

  #recordServed({ type, at, job, call, work: operation, hiddenMs }: StoredEntryOfType<'hit' | 'join'>): MetricRow {
    const jobTimes = this.#jobs.get(job);
    this.#jobs.delete(job);
    // The server may have read its data as early as the start of the request.
    const ageMs = Math.round(at - ((operation.kind === 'read' ? jobTimes?.startedAt : jobTimes?.readyAt) ?? at));
    const counters = { [type === 'hit' ? 'hits' : 'joins']: 1, ageMs, maxAgeMs: ageMs };
    return this.#addCallSavings(call, toMetricKey(operation), { ...counters, savedMs: hiddenMs });
  }

  #recordMiss({ call, work: operation, waitedMs, reason, detail }: StoredEntryOfType<'miss'>): MetricRow {
    const counters: CounterSet = { misses: 1, missReasons: { [reason]: 1 } };
    if (reason === 'near-miss' && detail) counters.differed = { [detail]: 1 };
    if (waitedMs === 0) return { metricKey: toMetricKey(operation), counters };
    return this.#addCallSavings(call, toMetricKey(operation), { ...counters, savedMs: -waitedMs, delayMs: waitedMs });
  }

  #addCallSavings(call: CallId, metricKey: MetricKey, counters: CounterSet & { savedMs: number }): MetricRow {
    const previousSavings = this.#savingsByCall.get(call);
    const isServed = previousSavings?.isServed || !counters.misses;
    this.#savingsByCall.set(call, { ms: (previousSavings?.ms ?? 0) + counters.savedMs, metricKey, isServed });
    return { metricKey, counters };
  }

  #recordDiscard({ job, work: operation, reason, ranMs, cpuMs }: StoredEntryOfType<'discard'>): CounterSet {
    const failedToStart = startFailureReasons.has(reason) && this.#jobs.get(job)?.readyAt === undefined;
    this.#jobs.delete(job);
    if (failedToStart) return { launched: -1 };
    // A cancelled check reports no CPU time, and most discarded checks are cancelled.
    const coreCount = operation.kind === 'check' ? (this.#coreCountByCommand.get(operation.command) ?? 1) : 0;
    return { wasted: 1, wastedMs: ranMs, wastedCpuMs: cpuMs ?? Math.round(ranMs * coreCount) };
  }

  /** Subtracts excess savings when the call ends. Savings are counted at the lookup, so that they survive a kill. */
  #recordCallEnd(entry: StoredEntryOfType<'call'>): MetricRow | undefined {
    // The calls within a subagent are recorded individually.
    if (entry.kind === 'subagent') return undefined;
    const savings = this.#savingsByCall.get(entry.call);
    this.#savingsByCall.delete(entry.call);
    const delayMs = this.#computeSlowdownMs(entry, savings);
    const { metricKey, overlapMs } = this.#recordOverlap(entry, savings && { ...savings, ms: savings.ms - delayMs });
    const savedMs = -delayMs - overlapMs;
    return metricKey && savedMs ? { metricKey, counters: { savedMs, delayMs, overlapMs } } : undefined;
  }

  /** Estimates the unreported latency of isolation and the lookup, relative to a real run of the same checks. */
  #computeSlowdownMs(
    { kind, work: operations, ms }: StoredEntryOfType<'call'>,
    savings: CallSavings | undefined,
  ): number {
    if (kind !== 'shell' || operations.length === 0) return 0;
    const key = JSON.stringify(operations);
    const estimatedMs = ms + (savings?.ms ?? 0);
    if (!savings?.isServed && this.#baselineMsByOperations.size < maxMetricKeys)
      this.#baselineMsByOperations.set(key, estimatedMs);
    const baselineMs = this.#baselineMsByOperations.get(key) ?? estimatedMs;
    return savings?.isServed && estimatedMs <= baselineMs * maxSlowdownRatio
      ? Math.max(0, Math.round(estimatedMs - baselineMs))
      : 0;
  }

  /** Parallel calls together save only the time by which the last of them ends earlier. */
  #recordOverlap(
    entry: StoredEntryOfType<'call'>,
    savings: CallSavings | undefined,
  ): { metricKey?: MetricKey; overlapMs: number } {
    const { at, kind, work: operations, ms } = entry;
    // Clients send the reads of one response together, but a hit can end before the next read starts.
    const turn = kind === 'mcp' && operations.length > 0 ? entry.turn : undefined;
    const isEarlier = (batch: ParallelBatch) =>
      batch.endedAt <= at - ms + roundingErrorMs && (!turn || batch.turn !== turn);
    const parallelBatches = this.#batches.splice(this.#batches.findLastIndex(isEarlier) + 1);
    const priorSavedMs = parallelBatches[0]?.priorSavedMs ?? this.#savedMs;
    const baselineEndAt = Math.max(
      at + priorSavedMs + (savings?.ms ?? 0),
      ...parallelBatches.map((batch) => batch.baselineEndAt),
    );
    const metricKey = savings?.metricKey ?? parallelBatches.findLast((batch) => batch.metricKey)?.metricKey;
    const overlapMs = Math.round(this.#savedMs + (savings?.ms ?? 0) - (baselineEndAt - at));
    this.#savedMs = baselineEndAt - at;
    if (this.#batches.push({ endedAt: at, baselineEndAt, priorSavedMs, turn, metricKey }) > maxBatches)
      this.#batches.shift();
    return { metricKey, overlapMs };
  }
}
