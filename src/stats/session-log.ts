import { getStateDirectory } from '../config/paths.ts';
import type { TraceEntry } from '../engine/decisions.ts';
import type { Settings } from '../engine/settings.ts';
import { ClearGeneration } from '../store/markers.ts';
import type { JsonLinesWriter } from './json-lines.ts';
import { Redactor } from './redaction.ts';
import { SavingsAccumulator } from './savings.ts';
import { type Counters, type Summary, summarize, toCounters } from './summary.ts';
import type { StoredEntry, TraceHeader } from './trace-format.ts';
import { startTrace, traceLimits } from './trace-store.ts';
import { UsageWriter } from './usage-store.ts';

export interface SessionInfo {
  client: string;
  workspace: string;
  /** The epoch time at which the entries' clock read zero. By default, that clock is `performance.now()`. */
  origin?: number;
}

/** Writes one session's trace, synchronously, and its usage, in batches. A write error only loses records. */
export class SessionLog {
  readonly #settings: Settings;
  readonly #header: Omit<TraceHeader, 'version' | 'startedAt'>;
  readonly #generation: ClearGeneration;
  readonly #usageWriter: UsageWriter;
  readonly #redactor: Redactor;
  readonly #accumulator = new SavingsAccumulator();
  #traceWriter: JsonLinesWriter | undefined;
  /** A session is `idle`, and creates no file, until its first call or prediction. */
  #state: 'idle' | 'active' | 'closed' = 'idle';
  #firstPrompt: StoredEntry | undefined;
  #overheadMs = 0;
  #lastEntryTime = 0;

  constructor(settings: Settings, { client, workspace, origin = performance.timeOrigin }: SessionInfo) {
    this.#settings = settings;
    this.#header = { origin, client, workspace, pid: process.pid };
    this.#redactor = new Redactor(workspace);
    this.#generation = new ClearGeneration(getStateDirectory(settings));
    this.#usageWriter = new UsageWriter(getStateDirectory(settings), this.#generation);
  }

  record(entry: TraceEntry): void {
    ignoreErrors(() => {
      const storedEntry = this.#redactor.redact(entry);
      this.#lastEntryTime = storedEntry.at;
      if (this.#state === 'idle') {
        if (storedEntry.type === 'prompt') this.#firstPrompt = storedEntry;
        if (!('work' in storedEntry)) return;
        this.#state = 'active';
        if (this.#firstPrompt) this.#writeEntry(this.#firstPrompt);
      }
      this.#writeEntry(storedEntry);
    });
  }

  /** Records latency that Speculate added to a call and that no entry contains, such as a hook's round trip. */
  recordOverhead(ms: number): void {
    this.#overheadMs += ms;
    if (this.#overheadMs >= 10) this.#writeOverhead();
  }

  getSummary(): Summary {
    this.#writeOverhead();
    return summarize(this.#accumulator.rows);
  }

  getCounters(): Counters {
    return toCounters(this.getSummary());
  }

  /** Writes the pending usage records now. Returns false if the database is busy. */
  flush(): boolean {
    return this.#usageWriter.flush();
  }

  close(): void {
    if (this.#state === 'closed') return;
    this.#writeOverhead();
    this.#state = 'closed';
    ignoreErrors(() => this.#traceWriter?.close());
    ignoreErrors(() => this.#usageWriter.close());
  }

  #writeOverhead(): void {
    const ms = Math.floor(this.#overheadMs);
    if (this.#state === 'idle' || ms <= 0) return;
    this.#overheadMs -= ms;
    this.#writeEntry({ at: this.#lastEntryTime, type: 'overhead', ms });
  }

  #writeEntry(entry: StoredEntry): void {
    const row = this.#accumulator.addEntry(entry);
    if (this.#state === 'closed') return;
    if (row) ignoreErrors(() => this.#usageWriter.append(this.#header.origin + entry.at, this.#header.workspace, row));
    ignoreErrors(() => this.#openTrace(entry.at)?.append(entry));
  }

  #openTrace(at: number): JsonLinesWriter | undefined {
    const currentWriter = this.#traceWriter;
    if (currentWriter && currentWriter.byteCount < traceLimits.bytesPerFile) return currentWriter;
    this.#traceWriter = undefined;
    currentWriter?.close();
    const header = { ...this.#header, startedAt: Math.round(this.#header.origin + at) };
    if (!this.#generation.isStale) this.#traceWriter = startTrace(this.#settings, header, this.#generation);
    return this.#traceWriter;
  }
}

function ignoreErrors(action: () => void): void {
  try {
    action();
  } catch {
    // A full disk or a read-only directory must never affect the agent.
  }
}
