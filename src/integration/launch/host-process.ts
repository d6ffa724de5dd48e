import { spawn } from 'node:child_process';
import { getProgramPath } from '../../platform/package-files.ts';
import { createLineRpc } from '../../platform/rpc.ts';
import type { Counters } from '../../stats/summary.ts';
import { withTimeout } from '../../util/async.ts';

const rpcTimeoutMs = 10_000;

export interface HostProcess<Args extends unknown[]> {
  start(...args: Args): Promise<void>;
  /** Returns the session's counters, or `undefined` if the host failed. */
  stop(): Promise<Counters | undefined>;
}

/** Starts the process that will host the session. */
export function spawnHost<Args extends unknown[]>(program: string): HostProcess<Args> {
  // The host is detached, so that the terminal's Ctrl-C and Ctrl-Z reach only the client.
  const child = spawn(process.execPath, [getProgramPath(program)], {
    stdio: ['pipe', 'pipe', 'ignore'],
    detached: true,
    windowsHide: true,
  });
  const rpc = createLineRpc<HostProcess<unknown[]>, object>(child.stdout, child.stdin, {});
  child.on('error', () => rpc.$close());
  return {
    start: (...args) => withTimeout(rpcTimeoutMs, rpc.start(...args)),
    async stop() {
      const counters = await withTimeout(rpcTimeoutMs, rpc.stop()).catch(() => undefined);
      child.kill('SIGKILL');
      return counters;
    },
  };
}
