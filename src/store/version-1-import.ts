import { existsSync, rmSync } from 'node:fs';
import { join, relative } from 'node:path';
import { computeFileFingerprint, listMatchingPaths } from '../platform/files.ts';
import { getErrorCode, getErrorMessage } from '../util/errors.ts';
import { type Database, withTransaction } from './database.ts';

/** The names of version 1 files, by directory. A numeric suffix marks the remains of an interrupted atomic write. */
const fileNamePatterns = {
  learning: /^(workspace|server)-[0-9a-f]{16}\.json(\.\d+)?$/,
  usage: /^\d{4}-\d\d(-\d\d\.(jsonl|sums\.json)|\.archive\.json)(\.\d+)?$/,
};

export type Version1Directory = keyof typeof fileNamePatterns;

export function listVersion1Files(stateDir: string, directory: Version1Directory): string[] {
  return listMatchingPaths(join(stateDir, directory), fileNamePatterns[directory]);
}

/**
 * Imports the version 1 files of `directory` in one transaction, and deletes them after the commit. `importFile` throws
 * if any part of a file is unreadable: that file is retained, and is not read again until modified. Returns an error
 * message for each retained file.
 */
export function importVersion1Files(
  database: Database,
  stateDir: string,
  directory: Version1Directory,
  importFile: (path: string) => void,
): string[] {
  const paths = listVersion1Files(stateDir, directory);
  if (paths.length === 0) return [];
  const selectImport = database.prepare('SELECT error FROM imported_files WHERE name = ? AND fingerprint = ?');
  const insertImport = database.prepare('REPLACE INTO imported_files VALUES (?, ?, ?)');
  const findImport = (path: string) => selectImport.get(relative(stateDir, path), computeFileFingerprint([path]));
  if (!paths.every(findImport)) {
    withTransaction(database, () => {
      // Listed again under the lock, because a concurrent import or clear may have finished first.
      for (const path of listVersion1Files(stateDir, directory).filter((path) => !findImport(path))) {
        const fingerprint = computeFileFingerprint([path]);
        const error = tryImportFile(path, importFile);
        // A concurrent importer deletes its files after its commit, without the lock, so `path` may have vanished.
        if (existsSync(path)) insertImport.run(relative(stateDir, path), fingerprint, error);
      }
    });
  }
  return paths.flatMap((path) => {
    const result = findImport(path);
    if (result?.error) return `${result.error}. The file is kept until you or \`speculate memory clear\` delete it`;
    try {
      if (result) rmSync(path, { force: true });
      return [];
    } catch (error) {
      return `Cannot delete the imported file ${path}: ${getErrorMessage(error)}`;
    }
  });
}

/** Returns the error message, or `null` on success. A database error is rethrown, to roll back the transaction. */
function tryImportFile(path: string, importFile: (path: string) => void): string | null {
  try {
    if (!/\.\d+$/.test(path)) importFile(path);
    return null;
  } catch (error) {
    if (getErrorCode(error) === 'ERR_SQLITE_ERROR') throw error;
    const message = getErrorMessage(error);
    return message.includes(path) ? message : `Cannot read ${path}: ${message}`;
  }
}

/**
 * Records that the first `byteCount` bytes of the content `id` are imported, and returns the previous count. The same
 * content can appear twice: in a retained file that changed, or in both a log and an archive.
 */
export function advanceImportOffset(database: Database, id: string, byteCount: number): number {
  const offset = Number(database.prepare('SELECT max(byte_count) AS n FROM imported_contents WHERE id = ?').get(id)?.n);
  database.prepare('REPLACE INTO imported_contents VALUES (?, ?)').run(id, Math.max(offset, byteCount));
  return offset;
}

export function isTimestamp(value: unknown): boolean {
  return typeof value === 'number' && !Number.isNaN(new Date(value).getTime());
}
