import type { CallId, LookupId } from './events.ts';
import type { Job } from './job.ts';

export interface Lookup {
  id: LookupId;
  callId: CallId;
  startedAt: number;
  /** The job was still running when the lookup started. */
  isJoin: boolean;
}

/**
 * A job goes from `running` through `joined` (lookup first) or `ready` (result first) to `committing`. In that last
 * state only the executor decides whether the job is served or fails.
 */
export type JobState = { name: 'running' | 'ready' } | { name: 'joined' | 'committing'; lookup: Lookup };

/** The engine's mutable record of a job that is neither served nor discarded. */
export interface LiveJob extends Job {
  state: JobState;
  deadline: number;
}

/** Whether `job` has no result yet. */
export function isJobRunning({ state }: LiveJob): boolean {
  switch (state.name) {
    case 'running':
    case 'joined':
      return true;
    case 'ready':
    case 'committing':
      return false;
  }
}

/** Returns the lookup that is waiting for `job`. */
export function findLookup({ state }: LiveJob): Lookup | undefined {
  return 'lookup' in state ? state.lookup : undefined;
}
