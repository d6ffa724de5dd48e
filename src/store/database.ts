import { rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { DatabaseSync } from 'node:sqlite';
import { createPrivateDirectory } from '../platform/files.ts';
import { getErrorCode, getErrorMessage } from '../util/errors.ts';

export type Database = DatabaseSync;

/** The busy timeout of a connection that has no reply to delay, such as that of a CLI command. */
export const commandTimeoutMs = 30_000;
/** The busy timeout of a session's writes. The API is synchronous, so a busy write is retried after `retryDelayMs`. */
export const sessionTimeoutMs = 2;
export const retryDelayMs = 20;

/** Stored as `user_version`. Version 1 was a set of JSON files. */
const formatVersion = 2;
const sqliteBusy = 5;

const schema = `
  CREATE TABLE models (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, saved_at REAL NOT NULL,
    byte_count INTEGER NOT NULL DEFAULT 0, min_position INTEGER NOT NULL DEFAULT 0,
    UNIQUE (kind, name)
  ) STRICT;
  CREATE TABLE model_rows (
    model_id INTEGER NOT NULL REFERENCES models ON DELETE CASCADE, key TEXT NOT NULL,
    changed_at REAL NOT NULL, position INTEGER NOT NULL, amounts TEXT NOT NULL,
    PRIMARY KEY (model_id, key)
  ) STRICT, WITHOUT ROWID;
  CREATE TABLE daily_usage (
    id INTEGER PRIMARY KEY, day TEXT NOT NULL, workspace TEXT NOT NULL,
    kind TEXT NOT NULL, server TEXT NOT NULL, name TEXT NOT NULL,
    first_at REAL NOT NULL, last_at REAL NOT NULL, counters TEXT NOT NULL,
    UNIQUE (day, workspace, kind, server, name)
  ) STRICT;
  CREATE TABLE usage_records (daily_id INTEGER NOT NULL, at REAL NOT NULL, counters TEXT NOT NULL) STRICT;
  CREATE INDEX usage_records_by_day ON usage_records (daily_id);
  CREATE TABLE imported_files (name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, error TEXT) STRICT;
  CREATE TABLE imported_contents (id TEXT PRIMARY KEY, byte_count INTEGER NOT NULL) STRICT;
  PRAGMA user_version = ${formatVersion};`;

const tableNames = ['model_rows', 'models', 'usage_records', 'daily_usage', 'imported_files', 'imported_contents'];

export function getDatabasePath(stateDir: string): string {
  return join(stateDir, 'speculate.db');
}

/** Returns the paths of the write-ahead log, its index and the database, whether or not they exist. */
export function listDatabasePaths(stateDir: string): string[] {
  return ['-wal', '-shm', ''].map((suffix) => getDatabasePath(stateDir) + suffix);
}

/** Throws if `stateDir` cannot be searched. */
export function hasDatabase(stateDir: string): boolean {
  try {
    return Boolean(statSync(getDatabasePath(stateDir)));
  } catch (error) {
    if (getErrorCode(error) === 'ENOENT') return false;
    throw error;
  }
}

/** Opens or creates the database of usage and model state. */
export function openDatabase(stateDir: string, busyTimeoutMs: number): Database {
  const path = getDatabasePath(createPrivateDirectory(stateDir));
  try {
    // SQLite copies this mode to the -wal and -shm files. `wx` never opens an existing database: closing that
    // descriptor would release the POSIX locks of every connection in this process.
    writeFileSync(path, '', { flag: 'wx', mode: 0o600 });
  } catch (error) {
    if (getErrorCode(error) !== 'EEXIST') throw error;
  }
  // A static import would load SQLite at the startup of every program that bundles this module.
  const { DatabaseSync } = process.getBuiltinModule('node:sqlite');
  const deadline = performance.now() + busyTimeoutMs;
  for (;;) {
    const database = new DatabaseSync(path, { timeout: busyTimeoutMs });
    try {
      initializeDatabase(database);
      return database;
    } catch (error) {
      database.close();
      // A concurrent switch to WAL mode fails immediately, without the busy timeout.
      if (!isBusyError(error) || performance.now() >= deadline) throw error;
    }
  }
}

function initializeDatabase(database: Database): void {
  const readVersion = () => database.prepare('PRAGMA user_version').get()?.user_version;
  database.exec('PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON');
  if (readVersion() === 0) {
    database.exec('PRAGMA journal_mode = WAL');
    withTransaction(database, () => readVersion() === 0 && database.exec(schema));
  }
  const version = readVersion();
  if (version !== formatVersion) {
    throw new Error(`the format version is ${version}, and this release reads version ${formatVersion}`);
  }
}

/** Runs `action` in a write transaction, which is rolled back if `action` throws. */
export function withTransaction<T>(database: Database, action: () => T): T {
  database.exec('BEGIN IMMEDIATE');
  try {
    const result = action();
    database.exec('COMMIT');
    return result;
  } finally {
    if (database.isTransaction) database.exec('ROLLBACK');
  }
}

/** Whether `error` reports that another connection holds a lock. The low byte is SQLite's primary result code. */
export function isBusyError(error: unknown): boolean {
  return ((error as { errcode: number }).errcode & 0xff) === sqliteBusy;
}

export function formatDatabaseError(stateDir: string, error: unknown): string {
  const isAccessError = /readonly|unable to open|EACCES|EROFS|EPERM/.test(getErrorMessage(error));
  const advice = isAccessError ? `Check the permissions of ${stateDir}` : '`speculate memory clear --all` resets it';
  const message = `Cannot use the database ${getDatabasePath(stateDir)}: ${getErrorMessage(error)}`;
  return isBusyError(error) ? message : `${message}. ${advice}`;
}

/** Releases free pages, and truncates the write-ahead log, which may still contain deleted rows. */
export function vacuumDatabase(database: Database): void {
  database.exec('VACUUM; PRAGMA wal_checkpoint(TRUNCATE)');
}

/** Deletes every row, or the files of a database that is unusable. Returns whether anything was stored. */
export function clearDatabase(stateDir: string): boolean {
  if (!hasDatabase(stateDir)) return false;
  try {
    // Unlinking a database that sessions have open could pair a new database with their -shm file.
    using database = openDatabase(stateDir, commandTimeoutMs);
    const deleteRows = (table: string) => database.prepare(`DELETE FROM ${table}`).run().changes > 0;
    const hadRows = withTransaction(database, () => tableNames.map(deleteRows).includes(true));
    vacuumDatabase(database);
    return hadRows;
  } catch (error) {
    if (isBusyError(error)) throw error;
    for (const path of listDatabasePaths(stateDir)) rmSync(path, { force: true });
    return true;
  }
}
