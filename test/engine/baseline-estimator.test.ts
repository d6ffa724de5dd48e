import { expect, test } from 'vitest';
import { capabilitiesByMode } from '../../src/engine/job.ts';
import { getCacheKey } from '../../src/engine/operation.ts';
import { BaselineEstimator } from '../../src/engine/timing.ts';
import { createCheck } from '../harness/recorded-session.ts';

/** Returns the estimate for the second job of a check with an expected duration of 2 s and a CPU time of 1 s. */
function estimateBaselineMs(ranMs: number, cpuMs: number, waitedMs = 0): number {
  const operation = createCheck(['npm', 'test']);
  const prediction = { operation, probability: 1, rationale: '', expectedMs: 2000, jobMs: 2000 };
  const job = {
    id: 1,
    key: getCacheKey(operation),
    prediction,
    capabilities: capabilitiesByMode.tracked,
    worktree: operation.cwd,
    startedAt: 0,
  } as const;
  const estimator = new BaselineEstimator();
  estimator.estimateMs({ ...job, cpuMs: 1000 }, 2000, 0);
  return estimator.estimateMs({ ...job, cpuMs }, ranMs, waitedMs);
}

test('a job delayed by CPU contention is credited with the expected duration', () => {
  expect(estimateBaselineMs(6000, 1000)).toBe(2000);
});

test('a job with a larger or smaller workload is credited with its run time', () => {
  expect([estimateBaselineMs(6000, 3000), estimateBaselineMs(500, 250)]).toEqual([6000, 500]);
});

test('time waited at full priority is not counted as added latency', () => {
  expect(estimateBaselineMs(9000, 1000, 5000)).toBe(5000);
});
