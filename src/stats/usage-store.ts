import {
  commandTimeoutMs,
  type Database,
  formatDatabaseError,
  getDatabasePath,
  hasDatabase,
  isBusyError,
  openDatabase,
  retryDelayMs,
  sessionTimeoutMs,
  vacuumDatabase,
  withTransaction,
} from '../store/database.ts';
import type { ClearGeneration } from '../store/markers.ts';
import { importVersion1Files, listVersion1Files } from '../store/version-1-import.ts';
import { getErrorCode } from '../util/errors.ts';
import { formatCount, formatDate } from '../util/format.ts';
import type { MetricRow } from './summary.ts';
import {
  importUsageFile,
  prepareUsageInsert,
  selectUsage,
  type UsageFilter,
  type UsageRecord,
  type UsageRow,
} from './usage-tables.ts';

export interface Usage {
  rows: UsageRow[];
  errors: string[];
}

const maxPendingRecords = 100_000;
const closeTimeoutMs = 2000;

/** Writes a session's usage records in batches, from a timer, so that no reply waits for the database. */
export class UsageWriter {
  readonly #stateDir: string;
  readonly #generation: ClearGeneration;
  #pendingRecords: UsageRecord[] = [];
  #connection: { database: Database; insertRecords(records: readonly UsageRecord[]): void } | undefined;
  #flushTimer: NodeJS.Timeout | undefined;

  constructor(stateDir: string, generation: ClearGeneration) {
    this.#stateDir = stateDir;
    this.#generation = generation;
  }

  append(timestampMs: number, workspace: string, row: MetricRow): void {
    if (this.#pendingRecords.length >= maxPendingRecords) return;
    this.#pendingRecords.push({ at: Math.round(timestampMs), day: formatDate(timestampMs), workspace, ...row });
    this.#scheduleFlush();
  }

  /** Writes the pending records. Returns false if the database is busy. Any other failure drops the records. */
  flush(busyTimeoutMs = sessionTimeoutMs): boolean {
    if (this.#pendingRecords.length === 0) return true;
    try {
      const { database, insertRecords } = this.#connect(busyTimeoutMs);
      withTransaction(database, () => this.#generation.isStale || insertRecords(this.#pendingRecords));
    } catch (error) {
      if (isBusyError(error)) return false;
      this.#disconnect();
    }
    this.#pendingRecords = [];
    return true;
  }

  close(): void {
    clearTimeout(this.#flushTimer);
    this.#connection?.database.exec(`PRAGMA busy_timeout = ${closeTimeoutMs}`);
    this.flush(closeTimeoutMs);
    this.#disconnect();
  }

  #scheduleFlush(): void {
    this.#flushTimer ??= setTimeout(() => {
      this.#flushTimer = undefined;
      if (!this.flush()) this.#scheduleFlush();
    }, retryDelayMs).unref();
  }

  #connect(busyTimeoutMs: number) {
    if (this.#connection) return this.#connection;
    using stack = new DisposableStack();
    const database = stack.use(openDatabase(this.#stateDir, busyTimeoutMs));
    this.#connection = { database, insertRecords: prepareUsageInsert(database) };
    stack.move();
    return this.#connection;
  }

  #disconnect(): void {
    this.#connection?.database.close();
    this.#connection = undefined;
  }
}

/** Imports the version 1 files first. A session only adds records, and therefore never waits for that import. */
export function readUsage(stateDir: string, filter: UsageFilter = {}): Usage {
  let rows: UsageRow[] = [];
  const errors = withUsageDatabase(stateDir, (database, errors) => {
    const usage = selectUsage(database, filter);
    rows = usage.rows;
    if (usage.corruptCount === 0) return;
    errors.push(`Skipped ${formatCount(usage.corruptCount, 'corrupt usage row')} in ${getDatabasePath(stateDir)}`);
  });
  return { rows, errors };
}

/** Shrinks the database to the size of its rows, and returns the error messages. */
export function compactUsage(stateDir: string): string[] {
  return withUsageDatabase(stateDir, vacuumDatabase);
}

/** Runs `action` unless nothing is stored, and returns the error messages, to which `action` may add. */
export function withUsageDatabase(stateDir: string, action: (database: Database, errors: string[]) => void): string[] {
  const errors: string[] = [];
  try {
    if (listVersion1Files(stateDir, 'usage').length === 0 && !hasDatabase(stateDir)) return errors;
    using database = openDatabase(stateDir, commandTimeoutMs);
    errors.push(...importVersion1Files(database, stateDir, 'usage', (path) => importUsageFile(database, path)));
    action(database, errors);
  } catch (error) {
    // A `stateDir` that is not a directory is a configuration error.
    if (getErrorCode(error) === 'ENOTDIR') throw error;
    errors.push(formatDatabaseError(stateDir, error));
  }
  return errors;
}
