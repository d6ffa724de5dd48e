import { describe, expect, it } from 'vitest';
import type { Call } from '../../src/engine/operation.ts';
import { createCheckPredictor, createShellCall, EngineHarness } from './harness.ts';

const createMcpCall = (readOnly: boolean): Call => ({ kind: 'mcp', server: 'db', tool: 'sql', args: {}, readOnly });

/** Returns a harness whose only job, for `npm test`, is ready. */
function createReadyHarness(executionMode: 'in-place' | 'tracked' = 'in-place'): EngineHarness {
  return new EngineHarness({ executionMode, predictors: [createCheckPredictor('npm test')] }).think();
}

describe.for([
  'rm -rf .next && npm run dev',
  'npm install && npm start',
  'npm run dev > dev.log 2>&1',
  'npm test && npm run dev',
])('while `%s` runs in the background', (line) => {
  function startInBackground(harness: EngineHarness): EngineHarness {
    harness.send({ type: 'call-started', id: 'server', call: createShellCall(line) });
    harness.send({ type: 'call-backgrounded', id: 'server' });
    return harness;
  }

  it('isolated jobs are predicted and served', () => {
    const harness = new EngineHarness({ executionMode: 'tracked' });
    harness.editFile().think().runLine('npm test');
    startInBackground(harness);
    expect([1, 2, 3].map(() => harness.editFile().think().runLine('npm test'))).toEqual([true, true, true]);
  });

  it('in-place checks miss, with the background command as the cause', () => {
    const harness = startInBackground(
      new EngineHarness({ executionMode: 'in-place', predictors: [createCheckPredictor('npm run lint')] }),
    );
    expect([harness.think().jobs, harness.runLine('npm run lint')]).toEqual([[], false]);
    const detail = 'a background command is running';
    expect(harness.trace).toContainEqual(expect.objectContaining({ type: 'miss', reason: 'side-effect', detail }));
    harness.send({ type: 'call-finished', id: 'server', failed: false });
    expect(harness.jobs).toEqual(['npm run lint']);
  });
});

describe('a ready in-place job', () => {
  const externalEffectCalls: [string, Call][] = [
    ['a command of unknown effect', createShellCall('./reset-db.sh')],
    ['a sleep, during which a service may start', createShellCall('sleep 10')],
    ['an MCP write', createMcpCall(false)],
    ['an edit outside every worktree', { kind: 'edit', paths: ['/home/me/.npmrc'] }],
    ['an edit to documentation outside every worktree', { kind: 'edit', paths: ['/data/words.txt'] }],
    ['a redirect outside every worktree', createShellCall('echo 1 > /etc/shop.conf')],
  ];

  it.each(externalEffectCalls)('is invalidated for the duration of %s', (_, call) => {
    const harness = createReadyHarness();
    harness.send({ type: 'call-started', id: 'x', call });
    expect([harness.discards, harness.think().jobs]).toEqual([['side-effect'], []]);
    harness.send({ type: 'call-finished', id: 'x', failed: false });
    expect(harness.jobs).toEqual(['npm test']);
  });

  it.each(externalEffectCalls)('differs from a job with a read set, which survives %s', (_, call) => {
    expect(createReadyHarness('tracked').runCall(call).discards).toEqual([]);
  });

  it.each([createShellCall('git status'), createMcpCall(true), { kind: 'look', paths: ['/etc/hosts'] } as const])(
    'survives %o',
    (call) => {
      expect(createReadyHarness().runCall(call).discards).toEqual([]);
    },
  );

  it.each([
    ['npm test', true],
    ['cd /code/shop && npm test 2>&1 | tail -5', true],
    ['npm test > /tmp/log 2>&1', true],
    ['npm test && ./deploy.sh', true],
    ['sleep 5 && npm test', false],
    ['./seed.sh && npm test', false],
    ['echo 1 > /tmp/flag; npm test', false],
    ['npm run build && npm test', false],
  ])('serves `%s`: %s', (line, served) => {
    expect(createReadyHarness().runLine(line)).toBe(served);
  });

  it('is invalidated by another check only if that check misses', () => {
    const createTwoJobHarness = () =>
      new EngineHarness({
        executionMode: 'in-place',
        predictors: [createCheckPredictor('npm run lint', 'npm test')],
      }).think(4000);
    expect(createTwoJobHarness().runLine('npm run lint && npm test')).toBe(true);
    const harness = createTwoJobHarness();
    harness.runLine('npm run build');
    expect(harness.discards).toEqual(['side-effect', 'side-effect']);
  });

  it('is invalidated by a prompt, since the user may have changed a service or a tool', () => {
    const [inPlace, tracked] = [createReadyHarness(), createReadyHarness('tracked')];
    for (const harness of [inPlace, tracked])
      harness.send({ type: 'prompt', text: 'The database is up now. Try again.' });
    expect([inPlace.discards, tracked.discards]).toEqual([['prompt'], []]);
  });

  it('is invalidated by a check that ended without a lookup', () => {
    expect(createReadyHarness().runCall(createShellCall('npm run build')).discards).toEqual(['side-effect']);
  });
});
