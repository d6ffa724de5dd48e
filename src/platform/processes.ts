import { convertProcessSignalToExitCode } from 'node:util';

/** Whether a process of this user has the id `pid`. */
export function isProcessRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** Replaces the default action of SIGINT, SIGTERM and SIGHUP with `listener`. */
export function onStopSignal(listener: (signal: NodeJS.Signals) => unknown): void {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, listener);
}

const parentPollIntervalMs = 500;

/**
 * Resolves with an exit code on a stop signal, or when the parent process exits. Stdin does not always close when a
 * client is killed, because the client's other children may hold the pipe.
 */
export function waitForShutdown(): Promise<number> {
  return new Promise((resolve) => {
    onStopSignal((signal) => resolve(convertProcessSignalToExitCode(signal)));
    const parentPid = process.ppid;
    setInterval(() => process.ppid === parentPid || resolve(0), parentPollIntervalMs).unref();
  });
}
