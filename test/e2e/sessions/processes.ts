import { readdirSync, readlinkSync } from 'node:fs';
import { readKernelFile } from '../../../src/platform/machine.ts';
import type { Fixture } from '../../harness/fixture.ts';

const waitStartTimes = new Map<string, number>();

/** Returns the processes whose command line or environment contains the fixture's root. */
export function listFixtureProcesses({ root }: Fixture): { pid: string; command: string }[] {
  return readdirSync('/proc')
    .filter((pid) => /^\d+$/.test(pid))
    .map((pid) => ({ pid, command: readKernelFile(`/proc/${pid}/cmdline`)?.replaceAll('\0', ' ') ?? '' }))
    .filter(({ pid, command }) => command && `${command}${readKernelFile(`/proc/${pid}/environ`)}`.includes(root));
}

/** Whether one of the agent's shells has been waiting on the host for longer than a handshake takes. */
export function isLookupPending(fixture: Fixture): boolean {
  const waitingShells = listFixtureProcesses(fixture).filter(({ pid }) => {
    try {
      return /\/\d\.response$/.test(readlinkSync(`/proc/${pid}/fd/8`));
    } catch {
      return false;
    }
  });
  const hasLongWait = waitingShells.some(({ pid }) => Date.now() - (waitStartTimes.get(pid) ?? Date.now()) > 200);
  for (const { pid } of waitingShells) if (!waitStartTimes.has(pid)) waitStartTimes.set(pid, Date.now());
  return hasLongWait;
}
