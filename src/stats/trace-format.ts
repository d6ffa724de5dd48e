import type { TraceEntry } from '../engine/decisions.ts';
import type { MetricKey } from './summary.ts';

export const traceVersion = 1;

/** A trace's first line. */
export interface TraceHeader {
  version: number;
  /** The epoch time at which the entries' clock read zero. */
  origin: number;
  /** The epoch time of the first entry. */
  startedAt: number;
  client: string;
  workspace: string;
  /** The process that writes the trace. */
  pid: number;
}

/** An operation with its values redacted. */
export type StoredOperation =
  | { kind: 'check'; command: string; cwd: string }
  /** Each value in `args` is a keyed hash, which is comparable only within one session. */
  | { kind: 'read'; server: string; tool: string; args: Record<string, string> };

/** Each line of a trace after the header. */
export type StoredEntry = TraceEntry<StoredOperation> | { at: number; type: 'overhead'; ms: number };
export type StoredEntryOfType<Type> = StoredEntry & { type: Type };

export function toMetricKey(operation: StoredOperation): MetricKey {
  return operation.kind === 'check'
    ? { kind: 'check', server: '', name: operation.command }
    : { kind: 'read', server: operation.server, name: operation.tool };
}
