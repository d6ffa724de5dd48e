import { hash } from 'node:crypto';
import { existsSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { isNamedLikeRead } from '../../engine/reads/eligibility.ts';
import { findWorkspace, findWorktree } from '../../platform/git.ts';
import { getErrorCode, getErrorMessage, UserError } from '../../util/errors.ts';
import { toObject } from '../../util/json.ts';
import { isTraceSession, readJsonLines } from '../json-lines.ts';
import { type AgentProfile, applyAgentProfiles, type TraceSession } from '../trace-format.ts';
import type { RecordedCall, RecordedEvent, Recording, TranscriptFormat } from './recording.ts';

export interface SourceFile {
  path: string;
  bytes: number;
}

const jsonLinesPattern = /\.jsonl(\.gz|\.zst)?$/;

/** Returns the files at `paths` in order, and expands each directory recursively to its JSON Lines files. */
function listSourceFiles(paths: readonly string[], onError: (message: string) => void): SourceFile[] {
  return paths.flatMap((path) => {
    try {
      const stats = statSync(path);
      return stats.isDirectory() ? listJsonLinesFiles([path], onError) : [{ path, bytes: stats.size }];
    } catch (error) {
      throw new UserError(
        `Cannot read ${path}: ${getErrorCode(error) === 'ENOENT' ? 'there is no such file' : getErrorMessage(error)}`,
      );
    }
  });
}

/** Returns the files in ascending mtime, the order in which live sessions would have trained the model. */
function listJsonLinesFiles(roots: readonly string[], onError: (message: string) => void): SourceFile[] {
  const directories = [...roots];
  const files: (SourceFile & { mtimeMs: number })[] = [];
  for (const directory of directories) {
    try {
      for (const entry of readdirSync(directory, { withFileTypes: true })) {
        const path = join(directory, entry.name);
        const stats = jsonLinesPattern.test(path) ? statSync(path, { throwIfNoEntry: false }) : undefined;
        if (entry.isDirectory()) directories.push(path);
        else if (stats?.isFile()) files.push({ path, bytes: stats.size, mtimeMs: stats.mtimeMs });
      }
    } catch (error) {
      if (getErrorCode(error) !== 'ENOENT') onError(`Cannot read ${directory}: ${getErrorMessage(error)}`);
    }
  }
  return files.sort((a, b) => a.mtimeMs - b.mtimeMs || a.path.localeCompare(b.path));
}

export interface LoadedSession {
  session: TraceSession;
  /** The trace file that contains `session`. Undefined for a session from a transcript. */
  traceFile?: SourceFile;
}

/** Streams the sessions of traces and client transcripts. The format is detected for each line. */
export class SessionReader {
  readonly sources: readonly SourceFile[];
  readonly totalBytes: number;
  readonly errors: string[] = [];
  bytesRead = 0;
  skippedLines = 0;
  /** The paths that were searched. */
  readonly roots: readonly string[];
  readonly #formats: readonly TranscriptFormat[];
  readonly #hasExplicitPaths: boolean;
  readonly #callHashes = new Set<number>();
  #parsedLineCount = 0;

  /** If `paths` is empty, reads the history directories of `formats`. */
  constructor(paths: readonly string[], formats: readonly TranscriptFormat[]) {
    this.#formats = formats;
    this.#hasExplicitPaths = paths.length > 0;
    this.roots = this.#hasExplicitPaths ? paths : formats.flatMap((format) => format.listHistoryDirectories());
    this.sources = (this.#hasExplicitPaths ? listSourceFiles : listJsonLinesFiles)(this.roots, (message) =>
      this.errors.push(message),
    );
    this.totalBytes = this.sources.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  async *readSessions(): AsyncGenerator<LoadedSession> {
    for (const source of this.sources) yield* this.#readSource(source);
    if (this.#hasExplicitPaths && this.#parsedLineCount === 0 && (this.errors.length > 0 || this.skippedLines > 0)) {
      const names = this.#formats.map(({ transcriptName }) => `a ${transcriptName}`).join(' or ');
      const cause = `No line of ${this.sources[0]?.path} is from a trace, ${names}.`;
      throw new UserError(this.errors[0] ?? cause);
    }
  }

  async *#readSource(source: SourceFile): AsyncGenerator<LoadedSession> {
    const readers = await Promise.all(this.#formats.map((format) => format.createTranscriptReader()));
    const profiles = readers.map(({ profile }) => profile);
    for await (const row of this.#readRows(source)) {
      const isTrace = isTraceSession(row);
      const reader = isTrace ? undefined : readers.find((candidate) => candidate.parseRow(toObject(row)));
      if (isTrace || reader) this.#parsedLineCount++;
      else this.skippedLines++;
      if (isTrace) yield { session: applyAgentProfiles(row, profiles), traceFile: source };
      for (const recording of reader?.listRecordings() ?? []) {
        if (recording.isFull) yield* this.#buildSession(recording, recording.takeEvents(true), source, profiles);
      }
    }
    for (const recording of readers.flatMap((reader) => [...reader.listRecordings()])) {
      yield* this.#buildSession(recording, recording.takeEvents(false), source, profiles);
    }
  }

  /** Rows that were read before an error remain valid. */
  async *#readRows({ path }: SourceFile): AsyncGenerator<unknown> {
    try {
      yield* readJsonLines(path, (bytes) => {
        this.bytesRead += bytes;
      });
    } catch (error) {
      this.errors.push(`Cannot read all of ${path}: ${getErrorMessage(error)}`);
    }
  }

  *#buildSession(
    { id, agent, ...recording }: Recording,
    allEvents: RecordedEvent[],
    { path }: SourceFile,
    profiles: readonly AgentProfile[],
  ): Generator<LoadedSession> {
    const cwd = resolve(recording.cwd ?? dirname(path));
    const events = this.#removeDuplicateEvents(allEvents, cwd);
    const calls = events.filter((event) => event.type === 'call');
    const startedAt = events[0]?.at;
    if (calls.length === 0 || startedAt === undefined) return;
    const session = {
      id: id || basename(path),
      agent,
      workspace: findWorkspace(cwd),
      // A removed worktree must not resolve to the enclosing repository.
      cwd: (existsSync(cwd) && findWorktree(cwd)) || cwd,
      startedAt,
      timed: true,
      readOnly: collectReadOnlyTools(calls),
      events: events.map((event) => ({ ...event, at: event.at - startedAt })),
    };
    yield { session: applyAgentProfiles(session, profiles) };
  }

  /** A resumed or forked session begins with a copy of the original session's calls. */
  #removeDuplicateEvents(events: RecordedEvent[], cwd: string): RecordedEvent[] {
    let startIndex = 0;
    for (const [index, event] of events.entries()) {
      if (event.type !== 'call') continue;
      // A client may give its copies new timestamps, but a `call_` id from the model is random, and so unique by itself.
      const identity = `${cwd} ${event.id} ${/^call_\w{20}/.test(event.id) ? '' : event.at}`;
      const key = hash('sha1', identity, 'buffer').readUIntBE(0, 6);
      if (this.#callHashes.has(key)) startIndex = index + 1;
      this.#callHashes.add(key);
    }
    return events.slice(startIndex);
  }
}

function collectReadOnlyTools(calls: readonly RecordedCall[]): TraceSession['readOnly'] {
  const servers = new Map<string, Set<string>>();
  for (const { server, tool, readOnly } of calls) {
    if (server && (readOnly ?? isNamedLikeRead(tool))) servers.getOrInsertComputed(server, () => new Set()).add(tool);
  }
  return servers.size > 0 ? Object.fromEntries([...servers].map(([name, tools]) => [name, [...tools]])) : undefined;
}
