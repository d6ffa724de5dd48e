import { type FailureReason, failureReasons } from '../engine/failure.ts';

/** Identifies a set of counters: a check's command, a server's tool, or the overhead added to other calls. */
export interface MetricKey {
  kind: 'check' | 'read' | 'overhead';
  /** Empty unless `kind` is `read`. */
  server: string;
  name: string;
}

const additiveCounterNames = [
  /** The wait removed, net of `delayMs` and `overlapMs`. */
  'savedMs',
  /** The latency that Speculate added to calls. */
  'delayMs',
  /** Latency removed from one call while the agent still waited for a parallel call. */
  'overlapMs',
  'hits',
  'joins',
  'misses',
  'launched',
  'wasted',
  /** The run time of discarded jobs. */
  'wastedMs',
  /** Measured for checks that finished, and estimated for cancelled checks. */
  'wastedCpuMs',
  /** The summed age of all served results. */
  'ageMs',
] as const;

/** Counters that can be summed in any order. An absent counter is zero. These names are stored. */
export type CounterSet = { [Name in (typeof additiveCounterNames)[number] | 'maxAgeMs']?: number } & {
  missReasons?: { [Reason in FailureReason]?: number };
  /** The number of near misses by the names of the differing arguments. Never contains their values. */
  differed?: Record<string, number>;
};

export interface MetricRow {
  metricKey: MetricKey;
  counters: CounterSet;
}

/** Whether a stored value can be summed. */
export function isValidCounterSet(value: CounterSet | undefined): boolean {
  if (typeof value !== 'object' || !value) return false;
  const { missReasons = {}, differed = {}, ...amounts } = value;
  return [amounts, missReasons, differed].every((part) => part && Object.values(part).every(Number.isFinite));
}

function addCounters(total: CounterSet, increment: CounterSet): void {
  for (const name of additiveCounterNames) {
    const amount = increment[name];
    if (amount) total[name] = (total[name] ?? 0) + amount;
  }
  if (increment.maxAgeMs) total.maxAgeMs = Math.max(total.maxAgeMs ?? 0, increment.maxAgeMs);
  if (increment.missReasons) total.missReasons = addCounts(total.missReasons, increment.missReasons);
  if (increment.differed) total.differed = addCounts(total.differed, increment.differed);
}

function addCounts(total: Record<string, number> = {}, increment: Record<string, number>): Record<string, number> {
  for (const name in increment)
    total[name] = (Object.hasOwn(total, name) ? (total[name] ?? 0) : 0) + (increment[name] ?? 0);
  return total;
}

export function sumCounters(counterSets: readonly CounterSet[]): CounterSet {
  const total: CounterSet = {};
  for (const counters of counterSets) addCounters(total, counters);
  return total;
}

export function sumRows(rows: readonly MetricRow[]): CounterSet {
  return sumCounters(rows.map(({ counters }) => counters));
}

/** Sums the rows that share a key. Each sum keeps the other fields of its first row. */
export function sumRowsBy<R extends MetricRow>(rows: readonly R[], getKey: (row: R) => string): R[] {
  const sums = new Map<string, R>();
  for (const row of rows) addRowToSums(sums, getKey(row), row);
  return [...sums.values()];
}

export function addRowToSums<R extends MetricRow>(sums: Map<string, R>, key: string, row: R): void {
  let sum = sums.get(key);
  if (!sum) {
    sum = { ...row, counters: {} };
    sums.set(key, sum);
  }
  addCounters(sum.counters, row.counters);
}

export function serializeMetricKey({ metricKey }: MetricRow): string {
  return `${metricKey.kind}\0${metricKey.server}\0${metricKey.name}`;
}

export type Metrics = ReturnType<typeof computeMetrics>;
export type Summary = ReturnType<typeof summarize>;
export type Counters = ReturnType<typeof toCounters>;

/** Returns the reported form of `counters`: with defaults, rounded, and with rates. */
function computeMetrics(counters: CounterSet) {
  const { hits = 0, joins = 0, misses = 0, missReasons = {} } = counters;
  const servedCount = hits + joins;
  return {
    savedMs: roundMs(counters.savedMs),
    hits,
    joins,
    misses,
    /** Recall: the fraction of real calls that were served from a job. */
    hitRate: servedCount && +(servedCount / (servedCount + misses)).toFixed(3),
    noGuess: missReasons['no-guess'] ?? 0,
    wrongGuess: missReasons['wrong-guess'] ?? 0,
    nearMisses: missReasons['near-miss'] ?? 0,
    // A job that fails to start decrements this counter, and its launch may precede the selected period.
    launched: Math.max(0, counters.launched ?? 0),
    wasted: counters.wasted ?? 0,
    wastedMs: roundMs(counters.wastedMs),
    wastedCpuMs: roundMs(counters.wastedCpuMs),
    meanAgeMs: servedCount && roundMs((counters.ageMs ?? 0) / servedCount),
    maxAgeMs: roundMs(counters.maxAgeMs),
  };
}

/** Returns all reported metrics of `allRows`, which may come from any number of sessions. */
export function summarize(allRows: readonly MetricRow[]) {
  const rows = sumRowsBy(allRows, serializeMetricKey);
  const total = sumRows(rows);
  const checks = filterByKind(rows, 'check');
  const reads = filterByKind(rows, 'read');
  return {
    ...computeMetrics(total),
    overheadMs: roundMs(total.delayMs),
    overlapMs: roundMs(total.overlapMs),
    checks: computeMetrics(sumRows(checks)),
    reads: computeMetrics(sumRows(reads)),
    missReasons: sortByCount(total.missReasons).map(([reason, count]) => ({
      reason,
      count,
      ...(failureReasons[reason as FailureReason] as { means: string; advice?: string }),
    })),
    nearMissArguments: rows
      .flatMap(({ metricKey, counters }) =>
        sortByCount(counters.differed).map(([differed, count]) => ({
          call: formatMetricKey(metricKey),
          differed,
          count,
        })),
      )
      .sort((a, b) => b.count - a.count),
    byCommand: sortBySavings(checks, ({ metricKey }) => ({ command: metricKey.name })),
    byServer: sortBySavings(
      sumRowsBy(reads, ({ metricKey }) => metricKey.server),
      ({ metricKey }) => ({ server: metricKey.server }),
    ),
    byTool: sortBySavings(reads, ({ metricKey }) => ({ server: metricKey.server, tool: metricKey.name })),
  };
}

/** Returns only the numbers of a summary, without the name of any command, server or tool. */
export function toCounters({ savedMs, checks, reads }: Summary) {
  const pickCounts = ({ hits, joins, misses, launched, wasted }: Metrics) => ({
    hits,
    joins,
    misses,
    launched,
    wasted,
  });
  return { savedMs, checks: pickCounts(checks), reads: pickCounts(reads) };
}

/** Returns the label and metrics of each row, in descending order of `savedMs`. */
export function sortBySavings<R extends MetricRow, Label>(
  rows: readonly R[],
  getLabel: (row: R) => Label,
): (Label & Metrics)[] {
  return rows
    .map((row) => ({ ...getLabel(row), ...computeMetrics(row.counters) }))
    .sort((a, b) => b.savedMs - a.savedMs);
}

export function formatMetricKey({ server, name }: MetricKey): string {
  return server ? `${server} ${name}` : name;
}

function filterByKind(rows: readonly MetricRow[], kind: MetricKey['kind']): MetricRow[] {
  return rows.filter(({ metricKey }) => metricKey.kind === kind);
}

function sortByCount(counts: Record<string, number> = {}): [string, number][] {
  return Object.entries(counts).sort(
    ([a, firstCount], [b, secondCount]) => secondCount - firstCount || a.localeCompare(b),
  );
}

function roundMs(ms = 0): number {
  return Math.round(ms) || 0;
}
