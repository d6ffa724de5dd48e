import { describe, expect, test } from 'vitest';
import type { FailureReason } from '../../../src/engine/failure.ts';
import type { Call } from '../../../src/engine/operation.ts';
import type { ReadSettings } from '../../../src/engine/settings.ts';
import {
  createTrackerServer,
  type FakeServer,
  listAndReadItems,
  parseItemIds,
  ReadHarness,
  repeatTimes,
} from './harness.ts';

const rules = [
  { trigger: 'list_items', tool: 'get_item', forEach: '$result.items', args: { id: '$item.id' }, limit: 8 },
];

/** A config rule makes the predictions certain from the first call, so that only admission decides. */
function createRuleHarness(
  server: Partial<FakeServer> = {},
  reads: Partial<ReadSettings> = {},
  length = 3,
): ReadHarness {
  return new ReadHarness({ tracker: createTrackerServer(server, length) }, { reads: { rules, ...reads } });
}

/** Whether the read of the first item is served if `intervene` runs after the list call. */
function isServedAfter(harness: ReadHarness, intervene: (harness: ReadHarness) => unknown): boolean {
  const [id = ''] = parseItemIds(harness.call('tracker.list_items'));
  harness.wait(1000);
  intervene(harness);
  return harness.call('tracker.get_item', { id }).served;
}

const listMissReasons = (harness: ReadHarness) =>
  harness.trace.flatMap((entry) => (entry.type === 'miss' ? entry.reason : []));
const getMaxInFlight = (harness: ReadHarness) => Math.max(...harness.prefetches.map(({ inFlight }) => inFlight));

describe('a prefetched result', () => {
  const createShellCall = (effect: 'none' | 'unknown'): Call => ({
    kind: 'shell',
    line: '',
    cwd: '/tree',
    checks: [],
    effect,
  });
  const editFile = (harness: ReadHarness) => harness.callBuiltInTool({ kind: 'edit', paths: ['/tree/a.ts'] });

  test.each<[string, boolean, (harness: ReadHarness) => unknown]>([
    ['20 s', true, (harness) => harness.wait(20_000)],
    ['30 s', false, (harness) => harness.wait(30_000)],
    ['a write', false, (harness) => harness.call('tracker.update_item', { id: 'other' })],
    ['a prompt', false, (harness) => harness.sendPrompt('Go on')],
    ['a read-only command', true, (harness) => harness.callBuiltInTool(createShellCall('none'))],
    ['any other command', false, (harness) => harness.callBuiltInTool(createShellCall('unknown'))],
    ['an edit', true, editFile],
  ])('after %s is served: %s', (_, served, intervene) => {
    expect(isServedAfter(createRuleHarness(), intervene)).toBe(served);
  });

  test('of a local server is invalidated by an edit', () => {
    expect(isServedAfter(createRuleHarness({ location: 'local' }), editFile)).toBe(false);
  });

  test('expires after the lifetime configured for its tool', () => {
    const isServedWithLifetime = (lifetimeMs: number) =>
      isServedAfter(createRuleHarness({}, { lifetimeMsByTool: { get_item: lifetimeMs } }), (harness) =>
        harness.wait(40_000),
      );
    expect([isServedWithLifetime(60_000), isServedWithLifetime(40_000)]).toEqual([true, false]);
  });

  test('is served once', () => {
    const harness = createRuleHarness();
    const [id = ''] = parseItemIds(harness.call('tracker.list_items'));
    expect(repeatTimes(2, () => harness.call('tracker.get_item', { id }).served)).toEqual([true, false]);
  });
});

test('a tool whose results change without a write is no longer prefetched', () => {
  let pollCount = 0;
  const harness = createRuleHarness({ tools: { get_item: () => ({ progress: ++pollCount }) } });
  repeatTimes(3, () => harness.call('tracker.get_item', { id: 'build' }));
  listAndReadItems(harness);
  expect(harness.prefetches).toEqual([]);
});

test('a result that changes after a write does not mark the tool as volatile', () => {
  let revision = 0;
  const harness = createRuleHarness({ tools: { get_item: () => ({ revision }), update_item: () => ++revision } });
  repeatTimes(3, () => [
    harness.call('tracker.get_item', { id: 'one' }),
    harness.call('tracker.update_item', { id: 'one' }),
  ]);
  expect(listAndReadItems(harness)[0]?.served).toBe(true);
});

test.each([
  { latencyMs: 10, isPrefetched: false },
  { latencyMs: 80, isPrefetched: true },
])('reads of $latencyMs ms are prefetched: $isPrefetched', ({ latencyMs, isPrefetched }) => {
  const harness = new ReadHarness({ tracker: createTrackerServer({ latencyMs }) });
  repeatTimes(8, () => listAndReadItems(harness));
  expect(harness.prefetches.length > 0).toBe(isPrefetched);
});

test('prefetches in any minute do not exceed callsPerMinute', () => {
  const harness = createRuleHarness({}, { callsPerMinute: 5 });
  repeatTimes(30, () => listAndReadItems(harness));
  expect(harness.prefetches.length).toBeGreaterThan(15);
  for (const [index, { startedAt: at }] of harness.prefetches.slice(5).entries()) {
    expect(at - (harness.prefetches[index]?.startedAt ?? 0)).toBeGreaterThanOrEqual(60_000);
  }
});

describe('concurrency', () => {
  const makeConcurrentCalls = (harness: ReadHarness) =>
    harness.callConcurrently(repeatTimes(2, (id) => ['tracker.get_item', { id }]));

  test('only one prefetch is in flight until real calls have overlapped', () => {
    const harness = createRuleHarness({}, { concurrency: 3 }, 8);
    listAndReadItems(harness);
    expect(getMaxInFlight(harness)).toBe(1);
    makeConcurrentCalls(harness);
    listAndReadItems(harness);
    expect(getMaxInFlight(harness)).toBe(3);
  });

  test('a server that queues calls stays limited to one prefetch', () => {
    const harness = createRuleHarness({ isSerial: true }, {}, 8);
    repeatTimes(3, () => [makeConcurrentCalls(harness), listAndReadItems(harness, true)]);
    expect(getMaxInFlight(harness)).toBe(1);
  });

  test('a fast call queued behind a slow call is not evidence of concurrency', () => {
    const latencyMs = (tool: string) => (tool === 'get_report' ? 2000 : 100);
    const harness = createRuleHarness({ isSerial: true, latencyMs, tools: { get_report: () => '' } }, {}, 8);
    repeatTimes(2, () => harness.callConcurrently([['tracker.get_report'], ['tracker.get_item', { id: 1 }]]));
    listAndReadItems(harness);
    expect(getMaxInFlight(harness)).toBe(1);
  });

  test('without evidence of concurrency, no prefetch starts while a real call is pending', () => {
    const harness = createRuleHarness();
    const call: Call = { kind: 'mcp', server: 'tracker', tool: 'get_item', args: { id: 'slow' }, readOnly: true };
    const list: Call = { ...call, tool: 'list_items' };
    harness.send({ type: 'call-started', id: 'list', call: list });
    harness.wait(300);
    harness.send({
      type: 'call-finished',
      id: 'list',
      failed: false,
      result: '{"items":[{"id":1},{"id":2},{"id":3}]}',
    });
    harness.send({ type: 'call-started', id: 'slow', call });
    harness.wait(5000);
    expect(harness.prefetches).toHaveLength(1);
  });

  test('a running prefetch is cancelled for a real call of another tool', () => {
    const server = createTrackerServer({ latencyMs: 1000, tools: { get_user: () => '' } });
    const harness = new ReadHarness({ tracker: server }, { reads: { rules }, thinkMs: 400 });
    harness.call('tracker.list_items');
    harness.call('tracker.get_user');
    expect(harness.trace.find(({ type }) => type === 'discard')).toMatchObject({ reason: 'collision', ranMs: 400 });
  });
});

describe.each<FailureReason>(['unauthorized', 'rate-limited'])('%s', (reason) => {
  test('pauses the server for a minute, then for twice as long each time', () => {
    const harness = createRuleHarness({ getFailureReason: () => reason });
    while (harness.prefetches.length < 4) listAndReadItems(harness);
    const minutes = harness.prefetches
      .slice(1)
      .map(({ startedAt: at }, index) => Math.floor((at - (harness.prefetches[index]?.startedAt ?? 0)) / 60_000));
    expect(minutes).toEqual([1, 2, 4]);
    expect(listMissReasons(harness)).toContain(reason);
  });

  test('on a real call also pauses the server', () => {
    const harness = createRuleHarness();
    const call: Call = { kind: 'mcp', server: 'tracker', tool: 'update_item', args: {}, readOnly: false };
    harness.send({ type: 'call-started', id: 'real', call });
    harness.send({ type: 'call-finished', id: 'real', failed: true, reason });
    listAndReadItems(harness);
    expect(harness.prefetches).toEqual([]);
    harness.wait(60_000);
    expect(listAndReadItems(harness)[0]?.served).toBe(true);
  });
});

test('a tool that requests user input is suspended for the session', () => {
  const harness = createRuleHarness({ getFailureReason: () => 'interactive' });
  listAndReadItems(harness);
  harness.wait(3_600_000);
  listAndReadItems(harness);
  expect(harness.prefetches).toHaveLength(1);
  expect(listMissReasons(harness).at(-1)).toBe('interactive');
});

test('three consecutive errors suspend the tool without being served', () => {
  const harness = createRuleHarness({ getFailureReason: () => 'error' }, {}, 8);
  const [id = ''] = parseItemIds(harness.call('tracker.list_items'));
  harness.wait(10_000);
  expect(harness.prefetches).toHaveLength(3);
  expect(harness.call('tracker.get_item', { id }).served).toBe(false);
});

describe('the waste budget', () => {
  /** Reads the listed item in about 55% of rounds, in a fixed pseudo-random order. */
  function runUnpredictableRound(harness: ReadHarness, round: number): void {
    harness.sendPrompt('Next');
    const [id = ''] = parseItemIds(harness.call('tracker.list_items', { query: `q${round}` }));
    if (((round * round * 7919 + round) % 101) / 101 < 0.55) harness.call('tracker.get_item', { id });
    else harness.wait(2000);
  }

  test('suppresses prefetches only for the unpredictable server', () => {
    const predictableServer = { tools: { find: ({ n }: { n?: unknown }) => ({ id: `s${n}` }), get: () => '' } };
    const harness = new ReadHarness({ tracker: createTrackerServer({}, 1), steady: predictableServer });
    const served = repeatTimes(200, (round) => {
      runUnpredictableRound(harness, round);
      harness.call('steady.find', { n: round * round });
      return harness.call('steady.get', { id: `s${round * round}` }).served;
    });
    expect(served.slice(10)).not.toContain(false);
    expect(harness.prefetches.filter(({ server }) => server === 'tracker').length).toBeLessThan(50);
  });

  test('grows with the effort', () => {
    const [low = 0, normal = 0, high = 0] = (['low', 'normal', 'high'] as const).map((effort) => {
      const harness = new ReadHarness({ tracker: createTrackerServer({}, 1) }, { reads: { effort } });
      repeatTimes(200, (round) => runUnpredictableRound(harness, round));
      return harness.prefetches.length;
    });
    expect(low).toBeLessThan(normal);
    expect(high).toBeGreaterThan(2 * normal);
  });
});
