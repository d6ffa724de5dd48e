import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { readKernelFile } from '../../src/platform/machine.ts';
import { listProcessesWithPs } from '../../src/platform/process-table.ts';
import { createEstimatingSampler, findContentionFailure, getContentionLevel } from '../../src/runner/cpu-contention.ts';
import { InPlaceBackend } from '../../src/runner/in-place/backend.ts';
import type { RunnerBackend } from '../../src/runner/runner.ts';
import { createTempDirectory } from '../harness/files.ts';
import { requireProgram } from '../harness/requirements.ts';
import {
  createOverlayFixture,
  createOverlaySpec,
  lookUp,
  openBackend,
  requireOverlayRunner,
  startJob,
} from './overlay/harness.ts';

/** For one second: the job's CPU time, its run queue time, and the CPU time of all other processes. */
type SecondUsage = [jobCpuMs: number, runQueueMs: number, otherCpuMs: number];
const uncontended: SecondUsage = [1000, 0, 0];

test.for<[string, SecondUsage[], string]>([
  ['a job with a dedicated CPU on a busy machine', [[1000, 5, 1000]], 'none'],
  ['a job that waits only for its other threads', [[1950, 9000, 50]], 'none'],
  ['a job that sleeps on a busy machine', [[2, 40, 2000]], 'none'],
  ['two concurrent jobs', [[1000, 3000, 1000]], 'slowed'],
  ['one starved second in a long run', [...Array(60).fill(uncontended), [20, 980, 1980], uncontended], 'starved'],
])('computes the contention level of %s', ([, seconds, level]) => {
  let sample = { timeMs: 0, cpuTimeMs: 0, waitMs: 0, machineCpuMs: 0 };
  const samples = [sample];
  for (const [jobCpuMs, runQueueMs, otherCpuMs] of seconds) {
    const { timeMs, cpuTimeMs, waitMs, machineCpuMs } = sample;
    sample = {
      timeMs: timeMs + 1000,
      cpuTimeMs: cpuTimeMs + jobCpuMs,
      waitMs: waitMs + runQueueMs,
      machineCpuMs: machineCpuMs + jobCpuMs + otherCpuMs,
    };
    samples.push(sample);
  }
  expect(getContentionLevel(samples)).toBe(level);
});

test.for([
  ['starved', 'lint', 1, 'unused variable', false],
  ['starved', 'test', 0, 'timeout', true],
  ['slowed', 'test', 1, 'expected 130 to be less than 100', false],
  ['slowed', 'lint', 1, 'unused variable', true],
  ['slowed', 'lint', 1, 'Timeout exceeded', false],
  ['slowed', 'build', 124, '', false],
  ['none', 'test', 1, 'Error: Test timed out in 5000ms.', true],
] as const)('%s %s, exit code %i, "%s": served is %s', ([contention, kind, exitCode, text, isServed], context) => {
  const check = { ...createOverlaySpec(createOverlayFixture(context), 'true').check, class: kind };
  const dir = createTempDirectory(context, { stdout: '', stderr: text });
  const output = { exitCode, stdout: join(dir, 'stdout'), stderr: join(dir, 'stderr') };
  expect(findContentionFailure(check, contention, output)).toEqual(isServed ? undefined : { reason: 'starved' });
});

test('without scheduler statistics, counts wait time while the machine is saturated', (context) => {
  requireProgram(context, 'ps');
  const times = { user: 0, nice: 0, sys: 0, idle: 0, irq: 0 };
  const readSample = createEstimatingSampler(process.pid, listProcessesWithPs, () => [{ model: '', speed: 0, times }]);
  expect(readSample().cpuTimeMs).not.toBeNaN();
  Object.assign(times, { user: 500, idle: 500 });
  expect(readSample().waitMs).toBe(0);
  Object.assign(times, { user: 1500 });
  expect(readSample()).toMatchObject({ waitMs: 1000, machineCpuMs: 1500 });
});

const backendFactories: Record<string, (context: TestContext) => Promise<RunnerBackend>> = {
  'in place': async (context) => new InPlaceBackend({ stateDir: createTempDirectory(context) }),
  'in an isolated run': async (context) => {
    await requireOverlayRunner(context);
    return (await openBackend(context)) as RunnerBackend;
  },
};

describe.runIf(process.platform === 'linux').for(Object.entries(backendFactories))(
  'a nonzero exit %s',
  ([, createBackend]) => {
    async function createJobStarter(context: TestContext) {
      const [backend, fixture] = [await createBackend(context), createOverlayFixture(context)];
      return (argv: string | string[]) => {
        const spec = createOverlaySpec(fixture, argv, { expectedMs: 60_000 });
        return startJob(context, backend, { ...spec, check: { ...spec.check, class: 'lint' } });
      };
    }

    test('is discarded after CPU starvation only if the job had low priority', async (context) => {
      const start = await createJobStarter(context);
      const cpu = /^Cpus_allowed_list:\s*(\d+)/m.exec(readKernelFile('/proc/self/status') ?? '')?.[1] ?? '0';
      const taskset = requireProgram(context, 'taskset');
      const createSpinArguments = (seconds: number) => [
        '-c',
        cpu,
        'bash',
        '-c',
        `while ((SECONDS < ${seconds})); do :; done; exit 1`,
      ];
      // Two processes, because a job whose nice value cannot be restored is lowered only slightly.
      for (const competitor of [0, 1].map(() => spawn(taskset, createSpinArguments(100), { stdio: 'ignore' })))
        context.onTestFinished(() => void competitor.kill());
      expect(await lookUp(start([taskset, ...createSpinArguments(2)]))).toEqual({ reason: 'starved' });
      const promoted = start([taskset, ...createSpinArguments(1)]);
      promoted.promote();
      expect(await lookUp(promoted)).toEqual({ exitCode: 1, text: '' });
    });

    test('is served without CPU contention', async (context) => {
      const start = await createJobStarter(context);
      // Concurrent tests may cause real contention, so the job is retried.
      await expect
        .poll(() => lookUp(start('sleep 0.3; echo failed; exit 1')), { timeout: 100_000 })
        .toEqual({ exitCode: 1, text: 'failed\n' });
    });
  },
);
