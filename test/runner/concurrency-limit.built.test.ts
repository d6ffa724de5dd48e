import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { expect, type TestContext, test, vi } from 'vitest';
import type { Failure } from '../../src/engine/failure.ts';
import { isDischarging, type MachineLoad, readMachineLoad } from '../../src/platform/machine.ts';
import { CheckJob } from '../../src/runner/check-job.ts';
import { ConcurrencyLimit, getSlotCount } from '../../src/runner/concurrency-limit.ts';
import type { RunnerBackend, RunOutcome } from '../../src/runner/runner.ts';
import { createTempDirectory } from '../harness/files.ts';
import { createInPlaceSpec } from './in-place/harness.ts';

/** Each `createHost()` shares the state directory with the others. Its jobs run until the test finishes them. */
function createHarness(context: TestContext, machine: Partial<MachineLoad> = {}) {
  const stateDir = createTempDirectory(context);
  const startedRuns: { finish(failure: Failure): void; promote(): void }[] = [];
  const backend: RunnerBackend = {
    capabilities: { writes: 'buffered', validation: 'read-set' },
    supportsLaunch: false,
    probe: async () => undefined,
    start(_spec, signal) {
      const { promise: result, resolve: finish } = Promise.withResolvers<Failure>();
      const promote = vi.fn();
      startedRuns.push({ finish, promote });
      signal.addEventListener('abort', () => setTimeout(finish, 50, { reason: 'interrupted' }));
      return { result, terminated: result.then(() => {}), promote, validate: async () => undefined };
    },
  };
  const readLoad = async () => ({ cpus: 2, loadPerCpu: 3, freeBytes: 2 ** 30, ...machine });
  function createHost(): () => CheckJob {
    const limit = new ConcurrencyLimit({ stateDir, readLoad });
    return () => {
      const run = new CheckJob((signal) => limit.startRun(backend, createInPlaceSpec('/worktree', ['true']), signal));
      context.onTestFinished(() => run.discard());
      return run;
    };
  }
  return { startedRuns, createHost };
}

test('concurrent hosts share the slots, and a finished job releases its slot', async (context) => {
  const { startedRuns, createHost } = createHarness(context);
  const outcomes: RunOutcome[] = [];
  for (let index = 0; index < 8; index++) void createHost()().done.then((outcome) => outcomes.push(outcome));
  await expect.poll(() => startedRuns.length + outcomes.length).toBe(8);
  expect(startedRuns).toHaveLength(2);
  expect(outcomes).toEqual(Array(6).fill({ failure: { reason: 'busy', detail: 'all 2 slots are in use' } }));

  startedRuns[0]?.finish({ reason: 'error' });
  await expect.poll(() => outcomes.length).toBe(7);
  createHost()();
  await expect.poll(() => startedRuns.length).toBe(3);
});

test("a job that was promoted while waiting for an aborted job's slot starts promoted", async (context) => {
  const { startedRuns, createHost } = createHarness(context);
  const start = createHost();
  const [first] = [start(), start()];
  await expect.poll(() => startedRuns.length).toBe(2);
  void first.discard();
  start().promote();
  await expect.poll(() => startedRuns.length).toBe(3);
  expect(startedRuns[2]?.promote).toHaveBeenCalled();
});

test('a job that is discarded before it has a slot never starts', async (context) => {
  const { startedRuns, createHost } = createHarness(context);
  await createHost()().discard();
  expect(startedRuns).toEqual([]);
});

test.for([
  [{ loadPerCpu: 40 }, 'load average 40.0 per CPU exceeds the limit of 4'],
  [{ freeBytes: 2 ** 20 }, 'free memory of 1 MiB is below 256 MiB'],
] as const)('fails as busy with the readings %o', async ([machine, detail], context) => {
  const { startedRuns, createHost } = createHarness(context, machine);
  const run = createHost()();
  expect(await run.done).toEqual({ failure: { reason: 'busy', detail } });
  expect([startedRuns, await run.commit()]).toEqual([[], { reason: 'busy', detail }]);
});

test('the slot count is half the CPU count and at least 2', () => {
  expect([0.5, 2, 8, 64].map(getSlotCount)).toEqual([2, 2, 4, 32]);
});

test.for<Record<string, string>>([
  {
    'proc/self/cgroup': '0::/a/b\n',
    'sys/fs/cgroup/a/cpu.max': '50000 100000',
    'sys/fs/cgroup/a/b/cpu.max': 'max 100000',
    'sys/fs/cgroup/a/b/memory.max': '1000',
    'sys/fs/cgroup/a/b/memory.stat': 'anon 400\nfile 600',
  },
  {
    'proc/self/cgroup': '4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n0::/\n',
    'sys/fs/cgroup/cpu/cpu.cfs_quota_us': '50000',
    'sys/fs/cgroup/cpu/cpu.cfs_period_us': '100000',
    'sys/fs/cgroup/memory/memory.limit_in_bytes': '1000',
    'sys/fs/cgroup/memory/memory.stat': 'cache 600\ntotal_rss 400',
  },
])('reads the limits of a cgroup (layout %#)', async (files, context) => {
  expect(await readMachineLoad(createTempDirectory(context, files))).toMatchObject({ cpus: 0.5, freeBytes: 600 });
});

test('uses all CPUs without a cgroup', async (context) => {
  expect(await readMachineLoad(createTempDirectory(context))).toMatchObject({ cpus: availableParallelism() });
});

test('only a system battery counts as discharging', (context) => {
  const isBatteryDischarging = (status: string, scope: string) =>
    isDischarging(createTempDirectory(context, { 'B/type': 'Battery\n', 'B/status': status, 'B/scope': scope }));
  expect(isBatteryDischarging('Discharging', 'System')).toBe(true);
  expect([isBatteryDischarging('Charging', 'System'), isBatteryDischarging('Discharging', 'Device')]).toEqual([
    false,
    false,
  ]);
  expect(isDischarging(join(createTempDirectory(context), 'none'))).toBe(false);
});
