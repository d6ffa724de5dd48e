import type { AgentEvent, CallId } from '../../engine/events.ts';
import type { JobId } from '../../engine/job.ts';
import type { McpRead } from '../../engine/operation.ts';
import type { RunOutcome } from '../../runner/runner.ts';

/** The owner of a connection to an MCP server, such as a wrapper. Stores the bytes of each prefetched result. */
export interface ReadSource {
  /** Sends a prefetch. The outcome contains the result's text, truncated, for the predictor. */
  fetch(jobId: JobId, read: McpRead): Promise<RunOutcome>;
  /** Cancels the prefetch and deletes its result. Never called for a job that `lookUp` returned. */
  drop(jobId: JobId): void;
}

/** A read source's interface to its session's host, in the same process or in another. */
export interface HostConnection {
  /** Whether this source is the one in its session that offers `speculate__stats`. */
  readonly offersStats: boolean;
  observe(event: AgentEvent): void;
  /**
   * Call after `call-started`. Returns the job that serves the call once ready, or undefined on a miss or if the call
   * ends first. A source without a matching job may skip the lookup.
   */
  lookUp(callId: CallId, read: McpRead): Promise<JobId | undefined>;
  /** Returns the session's metrics, for `speculate__stats`. */
  getStats(): Promise<object>;
  close(): Promise<void>;
}
