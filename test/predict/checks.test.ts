import { describe, expect, it } from 'vitest';
import { WasteBudget } from '../../src/predict/checks/check-predictor.ts';
import { ModelState } from '../../src/predict/model-state.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { dayMs } from '../../src/util/format.ts';
import { createShellCall, EngineHarness, type EngineHarnessOptions } from '../engine/harness.ts';
import { createTempDirectory } from '../harness/files.ts';
import { readFiles } from '../harness/fixture.ts';
import { createSettings } from '../harness/recorded-session.ts';

/** Runs `count` rounds of an edit followed by `line`, and returns whether each was served. */
function runRounds(harness: EngineHarness, count: number, line = 'npm test'): boolean[] {
  return Array.from({ length: count }, () => harness.think().editFile().think().runLine(line));
}

function runSession(options: EngineHarnessOptions, count = 3, line?: string): boolean[] {
  const harness = new EngineHarness(options);
  const served = runRounds(harness, count, line);
  harness.endSession();
  return served;
}

describe('candidates', () => {
  it('are none in a workspace where no check has run', () => {
    const harness = new EngineHarness({ effort: 'high', projectCommands: ['npm test'] });
    expect(harness.editFile().think().editFile().think().startedJobs).toEqual([]);
  });

  it("include the project's manifest command for a class that the agent has not run", () => {
    const harness = new EngineHarness({ effort: 'high', projectCommands: ['npm test', 'npm run lint'] });
    harness.editFile().runLine('npx eslint .');
    expect(harness.think().runLine('npm test')).toBe(true);
    expect(harness.startedJobs.map(({ prediction }) => prediction.operation)).not.toContainEqual(
      expect.objectContaining({ text: 'npm run lint' }),
    );
  });

  it('include the frequent command retargeted to the edited test file', () => {
    const harness = new EngineHarness();
    const served = [...'abcdefgh'].map((name) =>
      harness.think().editFile(`test/${name}.test.ts`).think().runLine(`npx vitest run test/${name}.test.ts`),
    );
    expect(served.slice(2)).toEqual(Array(6).fill(true));
  });

  it.for([true, false])(
    'exclude a check whose unfiltered output the agent has just received (failed: %s)',
    (failed) => {
      const harness = new EngineHarness();
      for (let round = 0; round < 4; round++) {
        harness.think().editFile().think().runLine('npm test', failed);
        expect(harness.jobs).toEqual([]);
      }
    },
  );

  it('include the first check of earlier sessions before any edit', () => {
    const modelState = new ModelState();
    const served = [1, 2, 3, 4].map(() => {
      const harness = new EngineHarness({ modelState });
      const isFirstCheckServed = harness.think().runLine('npm test');
      harness.editFile().endSession();
      return isFirstCheckServed;
    });
    expect(served.slice(2)).toEqual([true, true]);
  });

  it('exclude a streamed check that an earlier command in its line invalidates', () => {
    const harness = new EngineHarness();
    harness.send({ type: 'call-streaming', id: 'a', call: createShellCall('git checkout main && npm test') });
    expect(harness.startedJobs).toEqual([]);
  });
});

describe('a command is not executed speculatively', () => {
  it('if its duration is below the minimum', () => {
    expect(runSession({ getRealMs: () => 30 })).toEqual([false, false, false]);
  });

  it('once the slowdown of its jobs exceeds the median lead time', () => {
    const harness = new EngineHarness({ executionMode: 'tracked', getRealMs: () => 20_000, getJobMs: () => 28_000 });
    runRounds(harness, 1);
    harness.editFile().think(6000).runLine('npm test');
    const previousJobCount = harness.startedJobs.length;
    expect([runRounds(harness, 3), harness.startedJobs.length]).toEqual([[false, false, false], previousJobCount]);
  });

  it('in later sessions after two isolation violations', () => {
    const modelState = new ModelState();
    const harness = new EngineHarness({ modelState });
    for (let round = 0; round < 4; round++) {
      for (const { id } of harness.editFile().engine.jobs)
        harness.send({ type: 'job-failed', job: id, failure: { reason: 'tainted' } });
      harness.think().runLine('npm test');
    }
    expect(runSession({ modelState })).toEqual([false, false, false]);
  });
});

describe('the waste budget', () => {
  it('moves the threshold of one effort up with wasted time and down with hidden time', () => {
    const budget = new WasteBudget(new ModelState());
    const harness = new EngineHarness();
    runRounds(harness, 2);
    const [job] = harness.startedJobs;
    if (!job) throw new Error('Expected a job to start within two rounds.');
    const [initialThreshold, lowThreshold] = [budget.getThreshold('normal'), budget.getThreshold('low')];
    budget.recordOutcome({ job, served: false, ranMs: 600_000, failure: { reason: 'edit' } }, 'normal');
    expect(budget.getThreshold('normal')).toBeGreaterThan(3 * initialThreshold);
    expect(budget.getThreshold('low')).toBe(lowThreshold);
    budget.recordOutcome({ job, served: true, ranMs: 600_000, hiddenMs: 600_000 }, 'normal');
    expect(budget.getThreshold('normal')).toBeLessThan(initialThreshold);
  });

  it('stops starting jobs when checks no longer follow edits', () => {
    const harness = new EngineHarness({ getRealMs: () => 10_000 });
    runRounds(harness, 3);
    for (let i = 0; i < 40; i++) harness.editFile().think(10_000);
    const previousJobCount = harness.startedJobs.length;
    for (let i = 0; i < 20; i++) harness.editFile().think(10_000);
    expect(harness.startedJobs.length).toBe(previousJobCount);
  });
});

describe('stored model state', () => {
  it('from concurrent sessions applies in another worktree until it expires after a month', async (context) => {
    const settings = createSettings(createTempDirectory(context));
    const openStore = (day: number) => new ModelStore(settings, () => day * dayMs);
    const stores = [openStore(0), openStore(0)];
    for (const [i, store] of stores.entries())
      runSession({ modelState: store.getWorkspaceState('shop') }, 3, ['npm test', 'npm run lint'][i]);
    await Promise.all(stores.map((store) => store.save()));
    const runFirstRound = (day: number, line: string) =>
      runSession({ modelState: openStore(day).getWorkspaceState('shop'), cwd: '/code/fix' }, 1, line);
    expect([runFirstRound(1, 'npm test'), runFirstRound(1, 'npm run lint'), runFirstRound(31, 'npm test')]).toEqual([
      [true],
      [true],
      [false],
    ]);
    const getPatternCount = (day: number) =>
      openStore(day)
        .getWorkspaceState('shop')
        .listPatterns()
        .find(({ pattern }) => pattern === 'npm test follows an edit')?.evidence;
    expect([getPatternCount(0), getPatternCount(14), getPatternCount(28)]).toEqual([3, 2, undefined]);
  });

  it.for([
    'DB_PASSWORD=hunter2x npm test',
    'env DB_PASSWORD=hunter2x npm test',
    'npm test -- --password hunter2x',
    'npm test -- --token=hunter2x',
    'pytest --db postgres://me:hunter2x@localhost/shop',
  ])('contains no value, output, prompt or edited path after `%s`', async (line, context) => {
    const stateDirectory = createTempDirectory(context);
    const store = new ModelStore(createSettings(stateDirectory));
    const harness = new EngineHarness({ modelState: store.getWorkspaceState('shop') });
    harness.send({ type: 'prompt', text: 'Use hunter2x.' });
    const served = [1, 2].map(() =>
      harness.editFile('hunter2x.ts').think().runLine(line, true, 'hunter2x.ts:1:2: wrong'),
    );
    harness.runLine('npm run lint');
    harness.endSession();
    await store.save();
    const stored = Object.values(readFiles(stateDirectory)).join();
    expect(served).toEqual([false, true]);
    expect(stored).toContain('npm run lint');
    expect(stored).not.toContain('hunter2x');
  });
});
