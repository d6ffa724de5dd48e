import type { Metrics, Summary } from '../stats/summary.ts';
import type { StoredEntry } from '../stats/trace-format.ts';

/** A session in the response to `/api/sessions`. */
export interface SessionListing {
  id: string;
  client: string;
  workspace: string;
  /** An epoch time. Absent for a replayed session. */
  startedAt?: number;
  isLive: boolean;
  /** Absent until the server has read the trace. */
  savedMs?: number;
}

export interface SessionList {
  isReplay: boolean;
  sessions: SessionListing[];
  errors: string[];
}

/** The entries after a requested offset. The next request starts at `nextOffset`. */
export interface TraceChunk {
  entries: StoredEntry[];
  corruptCount: number;
  nextOffset: number;
}

export interface Overview extends Summary {
  byDay: ({ day: string } & Metrics)[];
  byProject: ({ workspace: string } & Metrics)[];
  errors: string[];
}
