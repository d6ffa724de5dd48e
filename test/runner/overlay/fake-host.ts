// A host process for a test to control and to kill: `fake-host.ts <stateDir> [bubblewrapPath...]`.

import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { createBirpc } from 'birpc';
import { formatFailure } from '../../../src/engine/failure.ts';
import { CheckJob } from '../../../src/runner/check-job.ts';
import { OverlayBackend } from '../../../src/runner/overlay/backend.ts';
import type { CheckSpec } from '../../../src/runner/runner.ts';

const [stateDir = '', ...bubblewrapPaths] = process.argv.slice(2);
const backend = new OverlayBackend({ stateDir, bubblewrapPaths });
const probeFailure = await backend.probe();
if (probeFailure) throw new Error(formatFailure(probeFailure));
const runs = new Map<string, CheckJob>();

/** The number of file system calls, counted from the journal write, after which the process kills itself. */
let remainingCalls = Number.POSITIVE_INFINITY;
let isJournalWritten = false;
for (const name of ['writeFileSync', 'renameSync', 'lstatSync', 'chmodSync', 'rmSync'] as const) {
  const original = fs[name] as (...args: unknown[]) => unknown;
  const countedFunction = (...args: unknown[]) => {
    isJournalWritten ||= name === 'writeFileSync' && String(args[0]).includes('journal');
    if (isJournalWritten && remainingCalls-- <= 0) process.kill(process.pid, 'SIGKILL');
    return original(...args);
  };
  Object.assign(fs, { [name]: countedFunction });
}
syncBuiltinESMExports();

const fakeHostCalls = {
  async start(name: string, spec: CheckSpec) {
    await fakeHostCalls.discard(name);
    runs.set(name, new CheckJob((signal) => backend.start(spec, signal)));
    runs.get(name)?.promote();
  },
  wait: async (name: string) => runs.get(name)?.done,
  async discard(name: string) {
    await runs.get(name)?.discard();
    runs.delete(name);
  },
  /** Returns `undefined` if no job has this `name`. */
  async lookUp(name: string, callsBeforeKill?: number) {
    const job = runs.get(name);
    if (!job) return undefined;
    await job.done;
    [isJournalWritten, remainingCalls] = [false, callsBeforeKill ?? Number.POSITIVE_INFINITY];
    const output = (await job.commit()) ?? job.getOutput({ stdout: 'file', stderr: 'file' });
    remainingCalls = Number.POSITIVE_INFINITY;
    const result =
      'reason' in output ? output : { exitCode: output.exitCode, text: fs.readFileSync(output.stdout, 'utf8') };
    await fakeHostCalls.discard(name);
    return result;
  },
};

export type FakeHostCalls = typeof fakeHostCalls;

createBirpc(fakeHostCalls, { post: (data) => process.send?.(data), on: (listener) => process.on('message', listener) });
process.send?.('ready');
