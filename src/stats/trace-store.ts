import { randomBytes } from 'node:crypto';
import { rmSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { getStateDirectory } from '../config/paths.ts';
import { type Failure, type FailureReason, failureReasons } from '../engine/failure.ts';
import type { Settings } from '../engine/settings.ts';
import { listMatchingPaths } from '../platform/files.ts';
import type { ClearGeneration } from '../store/markers.ts';
import { dayMs, formatCount } from '../util/format.ts';
import { JsonLinesWriter, parseJsonLines, readByteRange } from './json-lines.ts';
import { type StoredEntry, type StoredOperation, type TraceHeader, traceVersion } from './trace-format.ts';

/** A session continues in a new trace after `bytesPerFile`. Beyond `bytes` or `count`, the oldest traces are deleted. */
export const traceLimits = { bytesPerFile: 16 * 2 ** 20, bytes: 128 * 2 ** 20, count: 500 };

const traceNamePattern = /^\d{8}T\d{6}-[0-9a-f]{8}\.jsonl$/;
const maxHeaderBytes = 8192;
const typesWithoutOperation = new Set<unknown>(['prompt', 'turn-ended', 'ready', 'reset', 'overhead']);

export interface TraceFile {
  id: string;
  path: string;
  bytes: number;
  savedAt: number;
}

/** Returns the traces in `stateDir`, most recently written first. */
export function listTraceFiles(stateDir: string): TraceFile[] {
  const files = listMatchingPaths(join(stateDir, 'traces'), traceNamePattern).flatMap((path) => {
    const stats = statSync(path, { throwIfNoEntry: false });
    return stats ? { id: basename(path, '.jsonl'), path, bytes: stats.size, savedAt: stats.mtimeMs } : [];
  });
  return files.sort((a, b) => b.savedAt - a.savedAt);
}

/** Deletes the traces that exceed the limits, creates a new trace, and writes its header. */
export function startTrace(
  settings: Settings,
  header: Omit<TraceHeader, 'version'>,
  generation: ClearGeneration,
): JsonLinesWriter {
  const stateDir = getStateDirectory(settings);
  const minSavedAt = Date.now() - settings.state.retentionDays * dayMs;
  let totalBytes = traceLimits.bytesPerFile;
  for (const [index, { path, bytes, savedAt }] of listTraceFiles(stateDir).entries()) {
    totalBytes += bytes;
    if (savedAt < minSavedAt || totalBytes > traceLimits.bytes || index + 1 >= traceLimits.count)
      rmSync(path, { force: true });
  }
  const timestamp = new Date().toISOString().replace(/[-:]|\..*/g, '');
  const writer = new JsonLinesWriter(
    join(stateDir, 'traces', `${timestamp}-${randomBytes(4).toString('hex')}.jsonl`),
    generation,
  );
  writer.append({ version: traceVersion, ...header });
  return writer;
}

/** Returns `undefined` if the file is corrupt or absent, or has another format version. */
export function readTraceHeader(path: string): TraceHeader | undefined {
  try {
    const [line = ''] = readByteRange(path, 0, maxHeaderBytes).toString().split('\n', 1);
    const header: TraceHeader = JSON.parse(line);
    return header.version === traceVersion ? header : undefined;
  } catch {
    return undefined;
  }
}

/** Returns the entries from the byte `offset`. A later read continues at `nextOffset`. */
export function readTraceEntries(path: string, offset = 0) {
  const bytes = readByteRange(path, offset);
  const headerBytes = offset === 0 ? bytes.indexOf('\n') + 1 : 0;
  const { records, corruptCount, byteCount } = parseJsonLines<StoredEntry>(bytes.subarray(headerBytes), isStoredEntry);
  const readBytes = headerBytes + byteCount;
  return { entries: records, corruptCount, isTruncated: readBytes < bytes.length, nextOffset: offset + readBytes };
}

function isStoredEntry(entry: Partial<StoredEntry>): boolean {
  if ('reason' in entry && !Object.hasOwn(failureReasons, entry.reason ?? '')) return false;
  if (typeof entry.at !== 'number') return false;
  if (entry.type === 'call') return Array.isArray(entry.work) && entry.work.every(isStoredOperation);
  return typesWithoutOperation.has(entry.type) || isStoredOperation((entry as { work?: StoredOperation }).work);
}

function isStoredOperation(operation: StoredOperation | undefined): boolean {
  return operation?.kind === 'check'
    ? typeof operation.command === 'string'
    : operation?.kind === 'read' && Boolean(operation.args);
}

/** The most recent reason why a check was not served. `at` is an epoch time. */
export interface LastFailure extends Failure {
  command: string;
  type: 'miss' | 'discard';
  at: number;
}

/** Returns the last miss or discard of each check in the 20 latest sessions of `workspace`, newest first. */
export function readLastFailures(
  settings: Settings,
  workspace: string,
  reasons?: ReadonlySet<FailureReason>,
): LastFailure[] {
  const failuresByCommand = new Map<string, LastFailure>();
  let remainingSessions = 20;
  for (const { path } of listTraceFiles(getStateDirectory(settings))) {
    const header = readTraceHeader(path);
    if (header?.workspace !== workspace) continue;
    for (const entry of readTraceEntries(path).entries.reverse()) {
      if ((entry.type !== 'miss' && entry.type !== 'discard') || entry.work.kind !== 'check') continue;
      const { type, reason, detail } = entry;
      const { command } = entry.work;
      // Most sessions end with an unused job, whose discard has no diagnostic value.
      if (failuresByCommand.has(command) || reason === 'session-ended' || reason === 'turn-ended') continue;
      if (reasons && !reasons.has(reason)) continue;
      failuresByCommand.set(command, { command, type, reason, detail, at: header.origin + entry.at });
    }
    if (--remainingSessions === 0) break;
  }
  return [...failuresByCommand.values()].sort((a, b) => b.at - a.at);
}

export function formatUnreadableTrace(path: string): string {
  return `Cannot read ${path}: the trace is corrupt, or its format version is not ${traceVersion}`;
}

/** Returns error messages for the unreadable parts of the trace at `path`. */
export function listTraceErrors(path: string): string[] {
  if (!readTraceHeader(path)) return [formatUnreadableTrace(path)];
  const { corruptCount, isTruncated } = readTraceEntries(path);
  const skippedCount = corruptCount + Number(isTruncated);
  return skippedCount > 0 ? [`Skipped ${formatCount(skippedCount, 'corrupt record')} in ${path}`] : [];
}
