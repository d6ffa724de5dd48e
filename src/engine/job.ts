import type { Failure } from './failure.ts';
import type { CacheKey, Operation } from './operation.ts';

export type JobId = number;

/** A predicted call. */
export interface Prediction {
  operation: Operation;
  probability: number;
  /** How long the real call is expected to take. */
  expectedMs: number;
  /** The expected duration of a job. Unset until one has finished without a failure. */
  jobMs?: number;
  /** A short explanation for the trace, such as "follows an edit". Contains no argument values. */
  rationale: string;
}

/** The properties of a runner back end that scheduling, invalidation and permissions depend on. */
export interface Capabilities {
  /** Whether a job's writes are held until its commit, rejected, or applied to the real worktree. */
  readonly writes: 'buffered' | 'denied' | 'direct';
  /** A `read-set` job is revalidated after an edit. An edit invalidates a `worktree` job. */
  readonly validation: 'read-set' | 'worktree';
}

/** The value of the stored `way` field. */
export type ExecutionMode = 'tracked' | 'untracked' | 'in-place';

/** `untracked` applies to MCP reads and to replayed checks, which have no read set and write no files. */
export const capabilitiesByMode = {
  tracked: { writes: 'buffered', validation: 'read-set' },
  untracked: { writes: 'denied', validation: 'worktree' },
  'in-place': { writes: 'direct', validation: 'worktree' },
} as const satisfies Record<ExecutionMode, Capabilities>;

/** Maps `capabilities` to the `way` field of traces and JSON output. */
export function toExecutionMode({ writes, validation }: Capabilities): ExecutionMode {
  if (writes === 'direct') return 'in-place';
  return validation === 'read-set' ? 'tracked' : 'untracked';
}

/** A speculative execution of a prediction. */
export interface Job {
  readonly id: JobId;
  readonly key: CacheKey;
  readonly prediction: Prediction;
  readonly capabilities: Capabilities;
  /** The worktree that a check runs in. */
  readonly worktree: string | undefined;
  readonly startedAt: number;
  /** Set once the job has a result. */
  readonly finishedAt?: number;
  readonly cpuMs?: number;
  readonly callMs?: number;
  /** The text of a ready read. */
  readonly result?: string;
}

/** How a job ended. `ranMs` is its run time, and `hiddenMs` the latency removed from the call. */
export type JobOutcome =
  | { job: Job; served: true; ranMs: number; hiddenMs: number }
  | { job: Job; served: false; ranMs: number; failure: Failure };
