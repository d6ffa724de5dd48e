import type { Calibration } from './workspace.ts';

export const arms = ['plain', 'speculate', 'spex'] as const;
export type Arm = (typeof arms)[number];

export const clients = ['claude', 'codex'] as const;
export type Client = (typeof clients)[number];

export interface CallRecord {
  /** The generated shell line, or the path of an edit. */
  input: string;
  checkCount: number;
  thinkMs: number;
  /** From the end of the streamed call to the request that carries its result. */
  waitMs: number;
  failed: boolean;
  /** As the model received it. Claude Code includes the exit code. */
  output: string;
}

/** What `speculate stats --json` reports about the checks of one session. */
export interface ClaimedStats {
  savedMs: number;
  servedCount: number;
  wastedCpuMs: number;
  missReasons: Record<string, number>;
}

export interface SessionRecord {
  project: string;
  client: Client;
  /** With `project` and `client`, identifies the sessions that ran the same script. */
  sessionIndex: number;
  origin: string;
  arm: Arm;
  /** From the first measured call to the last result. */
  taskMs: number;
  /** From the launch of the client to its exit. */
  processMs: number;
  /** The busy time of all processors during `processMs`. */
  machineCpuMs: number;
  calls: CallRecord[];
  /** Codex reports exit codes apart from the output. */
  exitCodes: number[];
  /** The digest of each file after the session. */
  files: Record<string, string>;
  stats?: ClaimedStats;
  /** Each launch, hit, join, miss and discard, with its reason. */
  jobEvents: string[];
}

export interface Records {
  version: 2;
  commit: string;
  machine: string;
  seed: string;
  maxSeconds: number;
  calibrations: Record<string, Calibration>;
  sessions: SessionRecord[];
  /** Sessions that did not finish. */
  errors: string[];
}
