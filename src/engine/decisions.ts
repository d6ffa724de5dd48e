import type { CallId, LookupId } from './events.ts';
import type { Failure } from './failure.ts';
import type { ExecutionMode, Job, JobId } from './job.ts';
import type { LiveJob } from './job-state.ts';
import type { Call, Operation } from './operation.ts';

export type Decision =
  /** The executor responds with `job-finished` or `job-failed`. */
  | { type: 'start'; job: Job }
  /** Stop the job and release its resources. */
  | { type: 'cancel'; job: Job; failure: Failure }
  /** Files may have changed. The executor responds with `job-failed` if the job is stale, and otherwise not at all. */
  | { type: 'revalidate'; job: Readonly<LiveJob> }
  /** The real call waits for the job; `serve` or `miss` follows. */
  | { type: 'join'; job: Readonly<LiveJob>; lookupId: LookupId }
  /** Validate and commit. The executor responds with `job-served` or `job-failed`. */
  | { type: 'serve'; job: Job; lookupId: LookupId }
  /** The real call runs normally. */
  | { type: 'miss'; lookupId: LookupId; failure: Failure };

/** An entry of the stored trace format. `Op` is `Operation` in memory, and a redacted form on disk. */
export type TraceEntry<Op = Operation> = { at: number } & (
  | { type: 'prompt' | 'turn-ended' }
  /** Written when the call ends. `turn` is shared by the calls of one model response. */
  | { type: 'call'; call: CallId; turn?: string; kind: Call['kind']; work: Op[]; ms: number; failed: boolean }
  /** The first occurrence of an admitted prediction. The job may start later, within the concurrency limit. */
  | { type: 'guess'; work: Op; probability: number; why: string }
  | { type: 'launch'; job: JobId; work: Op; probability: number; why: string; way: ExecutionMode; epoch: number }
  | { type: 'ready'; job: JobId; ranMs: number; cpuMs?: number }
  /** `hiddenMs` is net of `waitedMs`, the duration of the lookup, and negative if the real call would be faster. */
  | { type: 'hit' | 'join'; job: JobId; call: CallId; work: Op; hiddenMs: number; waitedMs: number }
  /** `waitedMs` is the delay that the lookup added before the real call ran. */
  | ({ type: 'miss'; call: CallId; work: Op; waitedMs: number } & Failure)
  | ({ type: 'discard'; job: JobId; work: Op; ranMs: number; cpuMs?: number } & Failure)
  /** The epoch advanced. `detail` is the first file of an edit. */
  | ({ type: 'reset'; epoch: number } & Failure)
);
