import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import type { JsonObject } from '../../../src/engine/operation.ts';
import { defaultSettings } from '../../../src/engine/settings.ts';
import { scanPrompt, scanResult } from '../../../src/predict/reads/scan.ts';
import { ValueIndex } from '../../../src/predict/reads/values.ts';
import { policies } from '../../../src/replay/policies.ts';
import { Replay } from '../../../src/replay/replay.ts';
import type { TraceEvent, TraceSession } from '../../../src/replay/trace-format.ts';
import { createTrackerServer, parseItemIds, ReadHarness, repeatTimes, type SimulatedResult } from './harness.ts';

const seed = 20_270_104;
const actionSequences = fc.array(
  fc.constantFrom(
    'sequential',
    'sequential',
    'sequential',
    'parallel',
    'parallel',
    'first-only',
    'write',
    'prompt',
    'idle',
  ),
  {
    minLength: 15,
    maxLength: 40,
  },
);

test('for any action sequence, results are current and prefetches stay within the limits', async () => {
  let servedCount = 0;
  const setup = fc.record({
    isSerial: fc.boolean(),
    reportsTurns: fc.boolean(),
    thinkMs: fc.constantFrom(0, 100, 2000),
    callsPerMinute: fc.integer({ min: 3, max: 100 }),
    concurrency: fc.integer({ min: 1, max: 4 }),
  });
  const property = fc.property(actionSequences, setup, (actions, { isSerial, reportsTurns, thinkMs, ...reads }) => {
    let revision = 0;
    const tools = {
      get_item: ({ id }: JsonObject) => ({ id, revision, at: harness.clock.now }),
      update_item: () => ++revision,
    };
    const harness: ReadHarness = new ReadHarness(
      { tracker: createTrackerServer({ isSerial, tools }) },
      { reportsTurns, thinkMs, reads },
    );
    const assertCurrent = (callResult: SimulatedResult | undefined, id: string) => {
      const result = JSON.parse(callResult?.text ?? '');
      expect(result).toMatchObject({ id, revision });
      expect(harness.clock.now - result.at).toBeLessThan(30_000 + 5 * 300);
      servedCount += Number(callResult?.served);
    };
    for (const action of actions) {
      const ids = parseItemIds(harness.call('tracker.list_items', { query: 'open' }));
      harness.wait(action === 'idle' ? 40_000 : thinkMs);
      if (action === 'write') harness.call('tracker.update_item', { id: ids[0] ?? '' });
      if (action === 'prompt') harness.sendPrompt(`Look at ${ids[1]}`);
      const callResults =
        action === 'parallel' ? harness.callConcurrently(ids.map((id) => ['tracker.get_item', { id }])) : [];
      for (const [index, id] of ids.slice(0, action === 'first-only' ? 1 : 3).entries()) {
        assertCurrent(callResults[index] ?? harness.call('tracker.get_item', { id }), id);
      }
    }
    harness.endSession();
    for (const { tool, startedAt, inFlight } of harness.prefetches) {
      expect(tool).not.toBe('update_item');
      expect(inFlight).toBeLessThanOrEqual(isSerial ? 1 : reads.concurrency);
      const prefetchesInMinute = harness.prefetches.filter(
        (prefetch) => prefetch.startedAt <= startedAt && prefetch.startedAt > startedAt - 60_000,
      );
      expect(prefetchesInMinute.length).toBeLessThanOrEqual(reads.callsPerMinute);
    }
    const completedEntries = harness.trace.filter(
      ({ type }) => type === 'hit' || type === 'join' || type === 'discard',
    );
    expect(completedEntries).toHaveLength(harness.prefetches.length);
  });
  await fc.assert(property, { seed, numRuns: 25 });
  expect(servedCount).toBeGreaterThan(100);
});

test.each(['speculate', 'transitions'] as const)(
  '%s makes the same decisions on a prefix of a trace as on the full trace',
  async (name) => {
    let comparedCount = 0;
    const property = fc.property(
      actionSequences,
      fc.double({ min: 0, max: 1, noNaN: true }),
      (actions, prefixFraction) => {
        const session = createTraceSession(actions);
        const listLaunches = (events: readonly TraceEvent[], eventLimit: number) =>
          new Replay({ settings: defaultSettings, policy: policies[name] })
            .simulate({ ...session, events })
            .jobs.filter(({ after }) => after < eventLimit)
            .map(({ servedTo, hiddenMs, wastedMs, ...launch }) => launch);
        const prefixLength = Math.floor(prefixFraction * session.events.length);
        // The truncated session ends with idle time, in which further jobs for the same predictions may start.
        const expectedLaunches = listLaunches(session.events, prefixLength);
        expect(
          listLaunches(session.events.slice(0, prefixLength), prefixLength).slice(0, expectedLaunches.length),
        ).toEqual(expectedLaunches);
        comparedCount += expectedLaunches.length;
      },
    );
    await fc.assert(property, { seed, numRuns: 20 });
    expect(comparedCount).toBeGreaterThan(50);
  },
);

function createTraceSession(actions: readonly string[]): TraceSession {
  const events: TraceEvent[] = [];
  const addCall = (tool: string, args: JsonObject, result: unknown) => {
    const timing = { at: events.length * 3000, ms: 300, turn: events.length };
    events.push({
      type: 'call',
      kind: 'mcp',
      server: 'tracker',
      tool,
      args,
      result: JSON.stringify(result),
      ...timing,
    });
  };
  for (const [round, action] of actions.entries()) {
    const ids = repeatTimes(3, (index) => `item-${round * 3 + index}`);
    addCall('list_items', {}, { items: ids.map((id) => ({ id })) });
    if (action === 'write') addCall('update_item', {}, 'ok');
    if (action === 'prompt') events.push({ type: 'prompt', at: events.length * 3000, text: `Look at ${ids[0]}` });
    for (const id of ids.slice(0, action === 'first-only' ? 1 : 3)) addCall('get_item', { id }, { id });
  }
  const readOnly = { tracker: ['list_items', 'get_item'] };
  return { id: 'one', agent: 'other', workspace: 'shop', timed: true, readOnly, events };
}

test('any text is scanned into a bounded number of short values', async () => {
  const pieces = fc.constantFrom(
    '{',
    '}',
    '[',
    ']',
    '"',
    "'",
    ':',
    ',',
    '\\',
    '\n',
    '|',
    '`',
    '**',
    ' ',
    'a-1',
    '#7',
    '😀',
  );
  const text = fc.oneof(
    fc.json(),
    fc.string({ unit: 'binary' }),
    fc.string({ unit: pieces, maxLength: 300, size: 'max' }),
  );
  const property = fc.property(text, fc.constantFrom(1, 2000), (unit, repeats) => {
    for (const scan of [scanResult, scanPrompt]) {
      const values = new ValueIndex();
      scan(unit.repeat(repeats), values);
      expect(values.all.length).toBeLessThanOrEqual(600);
      expect(values.all.every(({ text }) => text.length > 0 && text.length <= 300)).toBe(true);
    }
  });
  await fc.assert(property, { seed, numRuns: 150 });
});

test('every string of a JSON list is scanned unchanged and in order', async () => {
  const strings = fc.uniqueArray(fc.string({ unit: 'binary', minLength: 1, maxLength: 20 }), {
    minLength: 3,
    maxLength: 20,
  });
  const property = fc.property(strings, fc.constantFrom(0, 2), (names, indent) => {
    const values = new ValueIndex();
    scanResult(JSON.stringify({ items: names.map((name) => ({ name })) }, null, indent), values);
    expect(values.all.map(({ text }) => text)).toEqual(names);
  });
  await fc.assert(property, { seed });
});
