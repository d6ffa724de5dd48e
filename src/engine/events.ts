import type { Failure, FailureReason } from './failure.ts';
import type { JobId } from './job.ts';
import type { Call, Operation } from './operation.ts';

export type CallId = string;
/** One request for a result. A shell line has one lookup for each of its checks. */
export type LookupId = number;

export interface ToolInfo {
  name: string;
  readOnly: boolean;
  /** The parameter names, if the schema is available. */
  params?: readonly string[];
}

export interface ServerInfo {
  /** The server's name in this session. */
  name: string;
  /** The key of the model state. Stable across sessions, and free of secrets. */
  identity: string;
  /** A `local` server may read the files that the agent edits. A `connector` is hosted by the client's vendor. */
  location: 'local' | 'remote' | 'connector';
  tools: readonly ToolInfo[];
}

/** An action of the agent or the user. */
export type AgentEvent =
  | { type: 'session-started'; cwd: string }
  | { type: 'prompt'; text: string }
  /** The model is still streaming this call. An edit may have no paths yet; a shell line is complete. */
  | { type: 'call-streaming'; id: CallId; call: Call }
  /** A streamed call will not start under this id: the response was truncated, or the call was part of a script. */
  | { type: 'call-withdrawn'; id: CallId }
  /** `turn` is shared by the calls of one model response, and is set only if the client reports turns. */
  | { type: 'call-started'; id: CallId; call: Call; turn?: string }
  /**
   * `result` is the text of an MCP result, or the end of a check's output, and is never stored. `reason` is why an
   * MCP call failed. `missReason` is set by the host if the call's shell could not look up its checks.
   */
  | {
      type: 'call-finished';
      id: CallId;
      failed: boolean;
      result?: string;
      reason?: FailureReason;
      missReason?: Failure;
    }
  /** The client has returned from this shell call, but its command is still running. `call-finished` follows. */
  | { type: 'call-backgrounded'; id: CallId }
  /** A rule, a hook or the user stopped the call before it ran. */
  | { type: 'call-denied'; id: CallId; call: Call }
  /** The file watcher reported `paths`, whichever process changed them. */
  | { type: 'files-changed'; paths: readonly string[] }
  /** A server was connected, or its tools, roots, resources, token or session changed. */
  | { type: 'server-changed'; server: ServerInfo }
  | { type: 'turn-ended' }
  /** The session ended, or can no longer be fully observed. Invalidates the jobs. */
  | { type: 'reset'; reason: 'session-ended' | 'observation-lost' | 'environment-changed' };

/** A lookup, or the executor's response to a decision. */
export type JobEvent =
  | { type: 'lookup-started'; lookupId: LookupId; call: CallId; operation: Operation; slowdown?: number }
  | { type: 'lookup-cancelled'; lookupId: LookupId }
  /** The job has a result. For a read, `result` is its text, from which further reads can be predicted. */
  | { type: 'job-finished'; job: JobId; result?: string; cpuMs?: number; callMs?: number }
  /** The job could not start, could not finish, or failed validation or its commit. */
  | { type: 'job-failed'; job: JobId; failure: Failure }
  /** The job was validated, committed and served. A replay sets `ranMs`, which is unknown until this event. */
  | { type: 'job-served'; job: JobId; ranMs?: number }
  /** `Engine.nextDeadline` has been reached. */
  | { type: 'tick' };

export type EngineEvent = AgentEvent | JobEvent;
