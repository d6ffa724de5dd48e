import { accessSync, constants, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { getStateDirectory } from '../config/paths.ts';
import type { Settings } from '../engine/settings.ts';
import { clearDatabase, getDatabasePath, listDatabasePaths } from '../store/database.ts';
import { advanceClearGeneration } from '../store/markers.ts';
import { ModelStore } from '../store/model-store.ts';
import { listVersion1Files, type Version1Directory } from '../store/version-1-import.ts';
import { getErrorCode, getErrorMessage } from '../util/errors.ts';
import { listTraceErrors, listTraceFiles, traceLimits } from './trace-store.ts';
import { readUsage, withUsageDatabase } from './usage-store.ts';

export type StoredData = ReturnType<typeof describeStoredData>;

interface StoredItem {
  bytes: number;
  savedAt: number;
}

const version1Directories: Version1Directory[] = ['learning', 'usage'];

/** Returns the output of `speculate memory --json`. The database counts as one file of each part with stored rows. */
export function describeStoredData(settings: Settings) {
  const stateDir = getStateDirectory(settings);
  const { models, usageSize, errors } = inspectDatabase(settings);
  const traces = listTraceFiles(stateDir);
  const modelSize = sumSizes(models);
  const listRetainedFiles = (directory: Version1Directory) =>
    listVersion1Files(stateDir, directory).flatMap(readFileSize);
  const usageBytes = Math.max(0, usageSize.bytes - modelSize.bytes);
  const parts = {
    learning: describePart([...(models.length > 0 ? [modelSize] : []), ...listRetainedFiles('learning')]),
    usage: describePart([
      ...(usageSize.savedAt ? [{ ...usageSize, bytes: usageBytes }] : []),
      ...listRetainedFiles('usage'),
    ]),
    traces: describePart(traces),
  };
  const file = getDatabasePath(stateDir);
  return {
    path: stateDir,
    bytes: parts.learning.bytes + parts.usage.bytes + parts.traces.bytes,
    ...parts,
    learned: models.map((model) => ({ file, ...model, savedAt: new Date(model.savedAt).toISOString() })),
    limits: {
      retentionDays: settings.state.retentionDays,
      learningBytes: settings.state.maxBytes,
      traceBytes: traceLimits.bytes,
      traces: traceLimits.count,
    },
    problems: [...errors, ...traces.flatMap(({ path }) => listTraceErrors(path))],
  };
}

/** Reads the whole database. `errors` lists everything that prevents usage or model state from being read or saved. */
export function inspectDatabase(settings: Settings) {
  const stateDir = getStateDirectory(settings);
  const { models, errors: modelErrors } = new ModelStore(settings).listModels();
  let usageSize: StoredItem = { bytes: 0, savedAt: 0 };
  const integrityErrors = withUsageDatabase(stateDir, (database) => {
    const result = database.prepare('PRAGMA quick_check(1)').get()?.quick_check;
    if (result !== 'ok') throw new Error(`the integrity check failed (${result})`.replaceAll('\n', ' '));
    const sql = `
      SELECT page_count * page_size AS bytes, (SELECT coalesce(max(last_at), 0) FROM daily_usage) AS savedAt
      FROM pragma_page_count, pragma_page_size`;
    usageSize = database.prepare(sql).get() as unknown as StoredItem;
  });
  const errors = [...listAccessErrors(stateDir), ...modelErrors, ...integrityErrors, ...readUsage(stateDir).errors];
  return { models, usageSize, errors: [...new Set(errors)] };
}

/** Deletes model state, usage and traces, and nothing else. Returns the number of deleted or emptied files. */
export function clearStoredData(settings: Settings): number {
  const stateDir = getStateDirectory(settings);
  advanceClearGeneration(stateDir);
  const paths = [
    ...version1Directories.flatMap((directory) => listVersion1Files(stateDir, directory)),
    ...listTraceFiles(stateDir).map(({ path }) => path),
  ];
  // The database is cleared last, so that a concurrent import cannot restore the content of a version 1 file.
  for (const path of paths) rmSync(path, { force: true });
  return paths.length + Number(clearDatabase(stateDir));
}

function listAccessErrors(stateDir: string): string[] {
  const directories = ['', 'traces', ...version1Directories].map((name) => join(stateDir, name));
  return [...directories, ...listDatabasePaths(stateDir)].flatMap((path) => {
    try {
      accessSync(path, constants.R_OK | constants.W_OK);
      return [];
    } catch (error) {
      return getErrorCode(error) === 'ENOENT' ? [] : `Cannot save statistics or model state: ${getErrorMessage(error)}`;
    }
  });
}

function readFileSize(path: string): StoredItem[] {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats ? [{ bytes: stats.size, savedAt: stats.mtimeMs }] : [];
}

function sumSizes(items: readonly StoredItem[]): StoredItem {
  const bytes = items.reduce((sum, item) => sum + item.bytes, 0);
  return { bytes, savedAt: Math.max(0, ...items.map(({ savedAt }) => savedAt)) };
}

function describePart(files: readonly StoredItem[]) {
  const { bytes, savedAt } = sumSizes(files);
  return { files: files.length, bytes, savedAt: savedAt ? new Date(savedAt).toISOString() : null };
}
