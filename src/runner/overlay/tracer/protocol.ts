import type { Failure } from '../../../engine/failure.ts';
import type { ReadSetEntry } from '../../validation/read-set.ts';
import type { Layout } from '../layers.ts';

/** The descriptors that the tracer passes to the sandbox: the check's output, and bubblewrap's `--info-fd`. */
export const sandboxFds = { stdout: 3, stderr: 4, info: 5 } as const;

/** Nonexistent paths that the launch script opens in order to signal the tracer. */
export const sentinelPaths = { start: '/.speculate/start', exit: '/.speculate/exit-' } as const;

export interface ResourceLimits {
  diskBytes: number;
  memoryBytes: number;
  /** The number of distinct paths that a run may access. */
  pathCount: number;
}

/** The JSON document on the tracer's stdin. */
export interface TraceRequest extends Layout {
  argv: string[];
  env: Record<string, string>;
  script: string;
  /** The file system time at the start of the run, in nanoseconds. */
  startedAtNs: string;
  /** The parent of all run directories, which is empty in the sandbox. */
  hiddenDir: string;
  /** The client's placeholders. */
  excludedPaths: string[];
  userNamespace: boolean;
  /** Whether the client's sandbox runs inside Speculate's sandbox. */
  isNested: boolean;
  limits: ResourceLimits;
}

/** Information about the run's writes that the upper layers do not contain. */
export interface TracedWrites {
  /** Paths that existed in an upper layer before the command started, and that the command never wrote. */
  prepopulatedPaths: string[];
  /** Real entries that the run removed or replaced by a rename, as opposed to modifying them in place. */
  unlinkedPaths: string[];
  /** Real files to which the run created hard links. overlayfs links to a copy instead. */
  linkedPaths: string[];
}

export interface TraceResult extends TracedWrites {
  exitCode: number;
  cpuMs: number;
}

/** One JSON line on the tracer's stdout. `session` is the pid of a new session leader. */
export type TracerEvent =
  { readSetEntries: ReadSetEntry[] } | { session: number } | { failure: Failure } | { result: TraceResult };
