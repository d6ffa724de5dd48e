import type { AgentEvent } from './events.ts';
import type { Job, JobOutcome, Prediction } from './job.ts';
import type { CacheKey, Call, Operation } from './operation.ts';

/** An agent event, in which `call-finished` also has the call and its duration. */
export type Observation =
  | Exclude<AgentEvent, { type: 'call-finished' }>
  | (Extract<AgentEvent, { type: 'call-finished' }> & {
      call: Call;
      ms: number;
      /** The operations that were served. Their real duration is not in `ms`. */
      served: ReadonlySet<CacheKey>;
    });

export interface SchedulerState {
  now: number;
  /** The jobs that are neither served nor discarded. */
  jobs: readonly Job[];
  /** False if `operation` cannot start now, in which case its prediction must not displace another prediction. */
  isAdmitted(operation: Operation): boolean;
}

export interface Predictor {
  observe(event: Observation, now: number): void;
  /**
   * Returns the operations to execute now, best first, including the jobs to keep. A running check that is omitted, or
   * ranked below the concurrency limit, is cancelled.
   */
  predict(state: SchedulerState): Prediction[];
  onJobCompleted(outcome: JobOutcome, now: number): void;
}
