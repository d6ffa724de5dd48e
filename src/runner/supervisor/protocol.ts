// The host and a job's supervisor exchange JSON lines over two FIFOs in the job's directory. FIFOs work from inside
// a client's sandbox, and their data never reaches the disk.

import { decodeLine, LineSplitter } from '../../platform/lines.ts';
import type { ContentionLevel } from '../cpu-contention.ts';

export const requestFifoName = 'requests';
export const eventFifoName = 'events';

export interface SupervisedCommand {
  argv: readonly string[];
  cwd: string;
  env: Readonly<Record<string, string>>;
  umask: number;
  /** The paths for stdout and, unless the streams are merged, stderr. */
  capturePaths: readonly string[];
  /** Names of variables whose values come from the supervisor's environment instead of `env`. */
  inheritedVariables: readonly string[];
  /** True if the command starts at the priority of a real call. */
  isPromoted: boolean;
}

/** There is no stop request: the host closes the FIFO, which also happens when the host is killed. */
export type SupervisorRequest = { type: 'run'; command: SupervisedCommand } | { type: 'promote' };

export type SupervisorExitStatus =
  | { type: 'exited'; exitCode: number; cpuMs?: number; contention: ContentionLevel }
  | { type: 'orphaned-processes' }
  | { type: 'failed'; detail: string };

/** The exit status is sent once every process of the job has exited. */
export type SupervisorEvent = { type: 'listening' } | { type: 'started'; pid: number } | SupervisorExitStatus;

/** Returns a chunk handler that calls `onMessage` for each complete line. */
export function createMessageReader<Message>(onMessage: (message: Message) => void): (chunk: Buffer) => void {
  const splitter = new LineSplitter();
  return (chunk) => {
    for (const line of splitter.push(chunk)) onMessage(JSON.parse(decodeLine(line)));
  };
}
