import { describe, expect, it } from 'vitest';
import type { Prediction } from '../../src/engine/job.ts';
import {
  createCheckPredictor,
  createFixedPredictor,
  createShellCall,
  EngineHarness,
  type EngineHarnessOptions,
  parseFirstCheck,
  worktreePath,
} from './harness.ts';

/** Returns a harness in which a job for a ten-second `npm test` has just started. */
function createRunningHarness(timing: Partial<Prediction>, options: EngineHarnessOptions = {}): EngineHarness {
  const prediction = {
    operation: parseFirstCheck('npm test'),
    probability: 1,
    expectedMs: 10_000,
    rationale: '',
    ...timing,
  };
  return new EngineHarness({
    executionMode: 'tracked',
    getRealMs: () => 10_000,
    predictors: [createFixedPredictor([prediction])],
    ...options,
  });
}

function measureTestCall(harness: EngineHarness): { served: boolean; ms: number } {
  const startedAt = harness.now;
  return { served: harness.runLine('npm test'), ms: harness.now - startedAt };
}

describe('a join', () => {
  it.each([
    [2000, { served: false, ms: 10_000 }],
    [6000, { served: true, ms: 9000 }],
  ])('with a job that is 1.5 times slower, after %i ms: %o', (leadMs, outcome) => {
    expect(measureTestCall(createRunningHarness({ jobMs: 15_000 }, { getJobMs: () => 15_000 }).think(leadMs))).toEqual(
      outcome,
    );
  });

  it('with a first isolated run needs a head start that covers the isolation overhead', () => {
    expect([100, 3000].map((leadMs) => createRunningHarness({}).think(leadMs).runLine('npm test'))).toEqual([
      false,
      true,
    ]);
  });

  it.each([
    [1.02, 'join'],
    [1.5, 'cancel'],
  ])('with a long first isolated run that has been %f times slower so far: %s', (slowdown, decision) => {
    const harness = createRunningHarness({ expectedMs: 40_000 }, { getJobMs: () => 41_000 }).think(4000);
    const [first] = harness.engine.handleEvents({
      type: 'lookup-started',
      lookupId: 1,
      call: 'a',
      operation: parseFirstCheck('npm test'),
      slowdown,
    });
    expect(first?.type).toBe(decision);
  });

  it('has a short timeout if no job for the command has ever finished', () => {
    const harness = createRunningHarness({}, { getJobMs: () => Number.POSITIVE_INFINITY }).think(3000);
    expect(measureTestCall(harness)).toEqual({ served: false, ms: 50_000 });
    expect(harness.discards).toEqual(['deadline']);
  });

  it('has a long timeout if a job for the command has finished before', () => {
    const waits = [90_000, Number.POSITIVE_INFINITY].map((ms) =>
      measureTestCall(createRunningHarness({ jobMs: 10_000 }, { getJobMs: () => ms })),
    );
    expect(waits).toEqual([
      { served: true, ms: 90_000 },
      { served: false, ms: 350_000 },
    ]);
  });

  it.each(['tracked', 'in-place'] as const)('with a %s job continues while the next edit streams', (executionMode) => {
    const harness = createRunningHarness({ jobMs: 10_000 }, { executionMode });
    harness.send({ type: 'call-started', id: 'a', call: createShellCall('npm test') });
    harness.send({ type: 'lookup-started', lookupId: 1, call: 'a', operation: parseFirstCheck('npm test') });
    harness.send({ type: 'call-streaming', id: 'b', call: { kind: 'edit', paths: [`${worktreePath}/a.ts`] } });
    expect(harness.think(10_000).trace.filter(({ type }) => type === 'join')).toHaveLength(1);
  });

  it('does not count towards the concurrency limit', () => {
    const harness = new EngineHarness({ predictors: [createCheckPredictor('npm test', 'npm run lint', 'npx tsc')] });
    expect(harness.jobs).toEqual(['npm test', 'npm run lint']);
    harness.send({ type: 'lookup-started', lookupId: 1, call: 'a', operation: parseFirstCheck('npm test') });
    expect(harness.jobs).toEqual(['npm test', 'npm run lint', 'npx tsc']);
  });
});

it('records the file whose edit invalidated a running job', () => {
  const { trace } = createRunningHarness({}).editFile('src/cart.ts');
  expect(trace.find(({ type }) => type === 'discard')).toMatchObject({
    reason: 'edit',
    detail: `${worktreePath}/src/cart.ts`,
  });
});

it('backs off for one second after a `busy` failure', () => {
  const harness = createRunningHarness({});
  harness.send({ type: 'job-failed', job: 1, failure: { reason: 'busy' } });
  const listJobsAfterFileRead = () => harness.runCall({ kind: 'look', paths: [] }).jobs;
  expect(listJobsAfterFileRead()).toEqual([]);
  harness.think(1000);
  expect(listJobsAfterFileRead()).toEqual(['npm test']);
});

it.each([1, 3])('limits running checks to a maxConcurrentChecks of %i', (maxConcurrentChecks) => {
  const predictors = [createCheckPredictor('npm test', 'npm run lint', 'npx tsc', 'npm run build')];
  expect(new EngineHarness({ predictors, maxConcurrentChecks }).jobs).toHaveLength(maxConcurrentChecks);
});
