import type { TraceEntry } from '../engine/decisions.ts';
import { isProcessRunning } from '../platform/processes.ts';
import { Redactor } from '../stats/redaction.ts';
import { SavingsAccumulator } from '../stats/savings.ts';
import { sortBySavings, summarize, sumRows, sumRowsBy } from '../stats/summary.ts';
import type { StoredEntry, TraceHeader } from '../stats/trace-format.ts';
import {
  formatUnreadableTrace,
  listTraceFiles,
  readTraceEntries,
  readTraceHeader,
  type TraceFile,
} from '../stats/trace-store.ts';
import { readUsage, type Usage } from '../stats/usage-store.ts';
import type { UsageRow } from '../stats/usage-tables.ts';
import type { Overview, SessionList, SessionListing, TraceChunk } from './api.ts';

/** Provides the explorer's sessions, from the state directory or from a replay. */
export interface SessionSource {
  listSessions(): SessionList;
  readTrace(id: string, offset: number): TraceChunk | undefined;
  readUsage(since: number): Usage;
}

export function computeOverview({ rows, errors }: Usage): Overview {
  const byDay = sumRowsBy(rows, ({ day }) => day);
  const byProject = sumRowsBy(rows, ({ workspace }) => workspace);
  return {
    ...summarize(rows),
    byDay: sortBySavings(byDay, ({ day }) => ({ day })).sort((a, b) => a.day.localeCompare(b.day)),
    byProject: sortBySavings(byProject, ({ workspace }) => ({ workspace })),
    errors,
  };
}

/** The totals of a trace up to the byte `offset`. */
interface TraceProgress {
  accumulator: SavingsAccumulator;
  offset: number;
  hasEnded: boolean;
}

/** Traces that one listing cannot read within this time are read by the next listing. */
const listingBudgetMs = 100;
/** The page waits for the first listing, which therefore skips traces above this size. */
const largeTraceBytes = 2 ** 19;

/** Returns a source for the live and past sessions in `stateDir`. */
export function createStoredSource(stateDir: string): SessionSource {
  const progressById = new Map<string, TraceProgress>();

  function describeSession({ id, path, bytes }: TraceFile, header: TraceHeader, deadline: number): SessionListing {
    const { client, workspace, startedAt, pid } = header;
    const progress = progressById.get(id) ?? { accumulator: new SavingsAccumulator(), offset: 0, hasEnded: false };
    const isDeferred = !progressById.has(id) && bytes > largeTraceBytes;
    progressById.set(id, progress);
    if (!isDeferred && progress.offset < bytes && performance.now() < deadline) {
      const { entries, nextOffset } = readTraceEntries(path, progress.offset);
      for (const entry of entries) {
        progress.accumulator.addEntry(entry);
        progress.hasEnded ||= entry.type === 'reset' && entry.reason === 'session-ended';
      }
      progress.offset = nextOffset;
    }
    const hasProgress = progress.offset > 0;
    const savedMs = hasProgress ? (sumRows(progress.accumulator.rows).savedMs ?? 0) : undefined;
    return {
      id,
      client,
      workspace,
      startedAt,
      isLive: hasProgress && !progress.hasEnded && isProcessRunning(pid),
      savedMs,
    };
  }

  return {
    listSessions() {
      const deadline = performance.now() + listingBudgetMs;
      const sessions: SessionListing[] = [];
      const errors: string[] = [];
      for (const file of listTraceFiles(stateDir)) {
        const header = readTraceHeader(file.path);
        if (header) sessions.push(describeSession(file, header, deadline));
        else if (file.bytes > 0) errors.push(formatUnreadableTrace(file.path));
      }
      // Sorted by start time, so that the order of live sessions is stable.
      return { isReplay: false, sessions: sessions.sort((a, b) => (b.startedAt ?? 0) - (a.startedAt ?? 0)), errors };
    },
    readTrace(id, offset) {
      const file = listTraceFiles(stateDir).find((file) => file.id === id);
      return file && readTraceEntries(file.path, offset);
    },
    readUsage: (since) => readUsage(stateDir, { since }),
  };
}

/** Holds replayed sessions in memory, because an estimate must never be stored as usage. */
export class ReplaySource implements SessionSource {
  readonly #sessions: SessionListing[] = [];
  readonly #traces = new Map<string, StoredEntry[]>();
  readonly #rows: UsageRow[] = [];

  addSession(client: string, workspace: string, entries: readonly TraceEntry[]): void {
    const redactor = new Redactor(workspace);
    const accumulator = new SavingsAccumulator();
    const storedEntries = entries.map((entry) => redactor.redact(entry));
    for (const entry of storedEntries) accumulator.addEntry(entry);
    const id = String(this.#sessions.length + 1);
    this.#traces.set(id, storedEntries);
    this.#sessions.push({ id, client, workspace, isLive: false, savedMs: sumRows(accumulator.rows).savedMs ?? 0 });
    this.#rows.push(...accumulator.rows.map((row) => ({ ...row, workspace, day: '' })));
  }

  listSessions(): SessionList {
    return { isReplay: true, sessions: this.#sessions, errors: [] };
  }

  readTrace(id: string, offset: number): TraceChunk | undefined {
    const entries = this.#traces.get(id);
    return entries && { entries: entries.slice(offset), corruptCount: 0, nextOffset: entries.length };
  }

  readUsage(): Usage {
    return { rows: this.#rows, errors: [] };
  }
}
