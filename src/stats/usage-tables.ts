import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { StateFile } from '../platform/state-file.ts';
import type { Database } from '../store/database.ts';
import { advanceImportOffset, isTimestamp } from '../store/version-1-import.ts';
import { formatCount } from '../util/format.ts';
import { parseJsonLines } from './json-lines.ts';
import {
  type CounterSet,
  isValidCounterSet,
  type MetricKey,
  type MetricRow,
  serializeMetricKey,
  sumCounters,
} from './summary.ts';

export interface UsageRow extends MetricRow {
  /** The local date of the writer, such as 2027-01-31. */
  day: string;
  workspace: string;
}

/** One outcome, at the epoch time `at`. */
export interface UsageRecord extends UsageRow {
  at: number;
}

export interface UsageFilter {
  /** An epoch time. */
  since?: number;
  workspace?: string;
}

interface Version1Record {
  version: number;
  at: number;
  workspace: string;
  subject: MetricKey;
  tally: CounterSet;
}

type DailyUsage = MetricKey & { id: number; day: string; workspace: string; first_at: number; counters: string };

/** Returns a function that inserts records and adds them to the daily sums. The caller provides the transaction. */
export function prepareUsageInsert(database: Database): (records: readonly UsageRecord[]) => void {
  // A corrupt sum stays corrupt, so that readers continue to use its records instead.
  database.function('add_counters', (storedJson, addedJson) => {
    const storedCounters = parseCounters(storedJson);
    return storedCounters ? JSON.stringify(sumCounters([storedCounters, JSON.parse(`${addedJson}`)])) : storedJson;
  });
  const upsertSum = database.prepare(`
    INSERT INTO daily_usage VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET
      first_at = min(first_at, excluded.first_at), last_at = max(last_at, excluded.last_at),
      counters = add_counters(counters, excluded.counters)
    RETURNING id`);
  const insertRecord = database.prepare('INSERT INTO usage_records VALUES (?, ?, ?)');
  return (records) => {
    for (const group of Map.groupBy(
      records,
      (row) => `${row.day}\0${row.workspace}\0${serializeMetricKey(row)}`,
    ).values()) {
      const { day, workspace, metricKey } = group[0] as UsageRecord;
      const times = Float64Array.from(group, ({ at }) => at).sort();
      const sum = JSON.stringify(sumCounters(group.map(({ counters }) => counters)));
      const key = [day, workspace, metricKey.kind, metricKey.server, metricKey.name];
      const { id } = upsertSum.get(...key, times[0] as number, times.at(-1) as number, sum) as { id: number };
      for (const { at, counters } of group) insertRecord.run(id, at, JSON.stringify(counters));
    }
  };
}

/** Returns the daily sums that match the filter. A sum that `since` splits, or that is corrupt, is recomputed. */
export function selectUsage(database: Database, { since = 0, workspace }: UsageFilter) {
  const selectSums = database.prepare(
    'SELECT * FROM daily_usage WHERE last_at >= ? AND workspace = coalesce(?, workspace) ORDER BY day, id',
  );
  const selectRecords = database.prepare('SELECT counters FROM usage_records WHERE daily_id = ? AND at >= ?');
  let corruptCount = 0;
  const tryParseCounters = (json: unknown) => parseCounters(json) ?? void corruptCount++;
  const sumRecords = (id: number) =>
    sumCounters(selectRecords.all(id, since).flatMap(({ counters }) => tryParseCounters(counters) ?? []));
  const sums = selectSums.all(since, workspace ?? null) as unknown as DailyUsage[];
  const rows = sums.map(({ id, day, workspace, kind, server, name, first_at, counters: json }): UsageRow => {
    const counters = (first_at >= since && tryParseCounters(json)) || sumRecords(id);
    return { day, workspace, metricKey: { kind, server, name }, counters };
  });
  return { rows, corruptCount };
}

function parseCounters(json: unknown): CounterSet | undefined {
  try {
    const counters = JSON.parse(`${json}`);
    return isValidCounterSet(counters) ? counters : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Imports the valid records of the version 1 log or archive at `path`, and then throws if any record is corrupt. A
 * `.sums.json` file is a cache of its log, and is ignored.
 */
export function importUsageFile(database: Database, path: string): void {
  let corruptCount = 0;
  if (path.endsWith('.jsonl')) corruptCount = importLog(database, basename(path, '.jsonl'), readFileSync(path));
  if (path.endsWith('.archive.json')) {
    const { gunzipSync } = process.getBuiltinModule('node:zlib');
    const isArchive = (days: { day: string; packed: string }[]) => days.every(({ day, packed }) => day && packed);
    for (const { day, packed } of new StateFile(path, 1, isArchive).read() ?? []) {
      corruptCount += importLog(database, `${day}`, gunzipSync(Buffer.from(packed, 'base64')));
    }
  }
  if (corruptCount > 0) throw new Error(`Skipped ${formatCount(corruptCount, 'corrupt record')} in ${path}`);
}

/** Returns the number of corrupt records. A log is append-only, so its first line is its identifier. */
function importLog(database: Database, day: string, log: Buffer): number {
  const { records, corruptCount, byteCount } = parseJsonLines(log, isVersion1Record);
  const offset = advanceImportOffset(database, `${day} ${log.subarray(0, log.indexOf('\n') + 1)}`, byteCount);
  const newRecords = offset === 0 ? records : parseJsonLines(log.subarray(offset), isVersion1Record).records;
  const insertRecords = prepareUsageInsert(database);
  insertRecords(
    newRecords.map(({ at, workspace, subject, tally }) => ({
      at,
      day,
      workspace,
      metricKey: subject,
      counters: tally,
    })),
  );
  return corruptCount + Number(byteCount < log.length);
}

function isVersion1Record({ version, at, workspace, subject, tally }: Partial<Version1Record>): boolean {
  const strings = [workspace, subject?.kind, subject?.server, subject?.name];
  return (
    version === 1 && isTimestamp(at) && strings.every((value) => typeof value === 'string') && isValidCounterSet(tally)
  );
}
