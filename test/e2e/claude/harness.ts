import { spawnSync } from 'node:child_process';
import { type ClaudeHarnessOptions, createClaudeHarness } from '../../harness/claude.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { waitUntil } from '../../harness/trace.ts';
import type { ClientSetup } from '../sessions/harness.ts';
import { listFixtureProcesses } from '../sessions/processes.ts';

export function createClaudeSetup(setup?: ClaudeHarnessOptions): ClientSetup {
  return { harness: createClaudeHarness(setup), shell: 'bash' };
}

export function createCommandHook(command: string, matcher?: string) {
  return [{ matcher, hooks: [{ type: 'command', command }] }];
}

/** Kills the client's daemon and workers, which the test started with the home directory of `fixture`. */
export async function killFixtureProcesses(fixture: Fixture): Promise<void> {
  await waitUntil(fixture, () => {
    const pids = listFixtureProcesses(fixture).map(({ pid }) => pid);
    if (pids.length > 0) spawnSync('sh', ['-c', `kill -KILL ${pids.join(' ')}`]);
    return pids.length === 0;
  });
}
