import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readKernelFile } from '../../../src/platform/machine.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { findHostPid, waitUntil } from '../../harness/trace.ts';
import { barrierFiles, setBarrier, startBlockedJob } from './barrier.ts';
import {
  bashSetups,
  createSessionFixture,
  createTrackerServer,
  listAndGetItems,
  readTestLog,
  runSpeculativeSession,
  warmUpPredictor,
} from './harness.ts';
import { isLookupPending, listFixtureProcesses } from './processes.ts';

const errorSources = { claude: "Promise.reject(new Error('injected'))", codex: "{ throw new Error('injected'); }" };

/** Returns variables that make SIGUSR2 evaluate `source` in any Node process of the session. */
function injectErrorOnSignal({ root }: Fixture, source: string): Record<string, string> {
  const preload = join(root, 'fault.cjs');
  writeFileSync(preload, `process.on('SIGUSR2', () => ${source});`);
  return { NODE_OPTIONS: `--require ${preload}` };
}

const listStateEntries = ({ state }: Fixture, ...directories: string[]) =>
  directories.flatMap((name) => readdirSync(join(state, name)));

describe.for(bashSetups)('$title', (setup) => {
  test('an uncaught error in the host falls back to real calls without leaking processes or files', async (context) => {
    const fixture = await createSessionFixture(context, setup, barrierFiles);
    const env = injectErrorOnSignal(fixture, errorSources[setup.harness.client]);
    const servers = { tracker: createTrackerServer(context).entry };
    const { exitCode } = await runSpeculativeSession(context, setup, fixture, { env, servers }, async (agent) => {
      await warmUpPredictor(agent);
      await startBlockedJob(fixture, agent, '2');
      const result = agent.shell('npm test');
      // On a busy machine the join may time out before this test observes it.
      await waitUntil(fixture, () => isLookupPending(fixture) || readTestLog(fixture).length > 1);
      process.kill(findHostPid(fixture), 'SIGUSR2');
      await waitUntil(
        fixture,
        () => readTestLog(fixture).length > 1 && listStateEntries(fixture, 'shadow', 'slots').length === 0,
      );
      setBarrier(fixture, 'open');
      expect((await result).output).toContain('test saw 2');
      // The host must also survive a second error.
      process.kill(findHostPid(fixture), 'SIGUSR2');
      expect(await listAndGetItems(agent)).toHaveLength(2);
      await warmUpPredictor(agent);
    });
    expect([exitCode, readTestLog(fixture)]).toEqual([0, ['1', '2', '1']]);
    await expect
      .poll(() => [...listFixtureProcesses(fixture), ...listStateEntries(fixture, 'sessions', 'shadow', 'slots')])
      .toEqual([]);
    expect(readKernelFile('/proc/self/mountinfo')).not.toContain(fixture.root);
  });
});
