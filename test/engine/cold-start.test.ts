import { describe, expect, it } from 'vitest';
import { createShellCall, EngineHarness, worktreePath } from './harness.ts';

describe.each([
  { executionMode: 'tracked' },
  { executionMode: 'untracked' },
  { executionMode: 'in-place' },
  { executionMode: 'tracked', effort: 'low' },
  { executionMode: 'tracked', effort: 'high' },
] as const)('a session with empty model state, %o', (options) => {
  it('serves the second and third round of edit and test', () => {
    const harness = new EngineHarness(options);
    const served = [true, true, false].map((failed) => harness.think().editFile().think().runLine('npm test', failed));
    expect(served).toEqual([false, true, true]);
  });

  it('serves lint, type-check and test from the second round', () => {
    const harness = new EngineHarness(options);
    const rounds = [1, 2, 3].map(() => {
      harness.think().editFile();
      return ['npm run lint', 'npx tsc --noEmit', 'npm test'].map((line) => harness.think().runLine(line));
    });
    expect(rounds).toEqual([Array(3).fill(false), Array(3).fill(true), Array(3).fill(true)]);
  });

  it('gives a streamed command probability 1', () => {
    const harness = new EngineHarness(options);
    harness.runLine('npm run lint');
    harness.send({ type: 'call-streaming', id: 'next', call: createShellCall('npx vitest run cart.test.ts') });
    expect(harness.startedJobs.at(-1)?.prediction).toMatchObject({
      probability: 1,
      operation: { text: 'npx vitest run cart.test.ts' },
    });
  });

  it('runs no job from the start of a streamed edit until its end', () => {
    const harness = new EngineHarness(options);
    harness.editFile().think().runLine('npm test', true);
    expect(harness.think().editFile().think(100).jobs).toEqual(['npm test']);
    const call = { kind: 'edit', paths: [`${worktreePath}/src/cart.ts`] } as const;
    harness.send({ type: 'call-streaming', id: 'next', call: { kind: 'edit', paths: [] } });
    expect(harness.think().jobs).toEqual([]);
    harness.send({ type: 'call-started', id: 'next', call });
    harness.send({ type: 'call-finished', id: 'next', failed: false });
    expect(harness.jobs).toEqual(['npm test']);
  });
});
