import { describe, expect, test } from 'vitest';
import { createTrackerServer, listAndReadItems, parseItemIds, ReadHarness, repeatTimes } from './harness.ts';

describe.each([
  { client: 'a wrapper without turn ids', reportsTurns: false },
  { client: 'a client that reports turn ids', reportsTurns: true },
])('cold start with $client', ({ reportsTurns }) => {
  describe.each([0, 20, 400, 4000])('with a think time of %d ms', (thinkMs) => {
    test.each([
      { order: 'sequentially', parallel: false, length: 3 },
      { order: 'sequentially', parallel: false, length: 1 },
      { order: 'sequentially', parallel: false, length: 8 },
      { order: 'in parallel', parallel: true, length: 3 },
    ])('$length details read $order are served from the fifth round on', ({ parallel, length }) => {
      const harness = new ReadHarness(
        { tracker: createTrackerServer({}, length) },
        { reportsTurns, thinkMs, reads: { callsPerMinute: 600 } },
      );
      const rounds = repeatTimes(10, () => listAndReadItems(harness, parallel));
      expect(rounds.slice(4).map((round) => round.map(({ served }) => served))).toEqual(
        repeatTimes(6, () => repeatTimes(length, () => true)),
      );
    });

    test('prefetches the next list after a write invalidated the previous one', () => {
      const harness = new ReadHarness({ tracker: createTrackerServer({}, 2) }, { reportsTurns, thinkMs });
      repeatTimes(5, () => listAndReadItems(harness));
      const ids = parseItemIds(harness.call('tracker.list_items', { query: 'open' }));
      harness.call('tracker.update_item', { id: ids[0] ?? '' });
      for (const id of ids) harness.call('tracker.get_item', { id });
      expect(listAndReadItems(harness).map(({ served }) => served)).toEqual([true, true]);
    });

    test('prefetches a whole list only if the think time is short', () => {
      const harness = new ReadHarness({ tracker: createTrackerServer({}, 2) }, { reportsTurns, thinkMs });
      repeatTimes(4, () => listAndReadItems(harness));
      const ids = parseItemIds(harness.call('tracker.list_items', { query: 'open' }));
      harness.wait(1000);
      const prefetchedIds = ids.filter((id) => harness.prefetches.some(({ args }) => args.id === id));
      expect(prefetchedIds).toEqual(thinkMs < 1000 ? ids : ids.slice(0, 1));
    });

    test('prefetches only the first item if the agent reads only the first item', () => {
      const harness = new ReadHarness({ tracker: createTrackerServer() }, { reportsTurns, thinkMs });
      const rounds = repeatTimes(10, () => {
        const [id = ''] = parseItemIds(harness.call('tracker.list_items', { query: 'open' }));
        return harness.call('tracker.get_item', { id }).served;
      });
      expect(rounds.slice(4)).not.toContain(false);
      expect(harness.wastedFraction).toBeLessThan(0.25);
    });

    test('an identifier in the prompt is prefetched after four examples', () => {
      const harness = new ReadHarness({ tracker: createTrackerServer() }, { reportsTurns, thinkMs });
      const promptTemplates = [
        'Look at ID please',
        'What is ID about?',
        'Fix ID.',
        'ID is urgent',
        'Summarise ID for me',
      ];
      const rounds = repeatTimes(10, (round) => {
        const id = `ENG-${round * 37 + 5}`;
        harness.sendPrompt(promptTemplates[round % promptTemplates.length]?.replace('ID', id) ?? '');
        return harness.call('tracker.get_item', { id }).served;
      });
      expect(rounds[0]).toBe(false);
      expect(rounds.slice(4)).not.toContain(false);
    });

    test("an identifier in another server's result is prefetched after four examples", () => {
      const alerts = { tools: { get_alert: ({ name }: { name?: unknown }) => ({ name, issueId: `OPS-${name}7` }) } };
      const harness = new ReadHarness({ tracker: createTrackerServer(), alerts }, { reportsTurns, thinkMs });
      const rounds = repeatTimes(10, (round) => {
        const { issueId } = JSON.parse(harness.call('alerts.get_alert', { name: String(round * round + 11) }).text);
        return harness.call('tracker.get_item', { id: issueId }).served;
      });
      expect(rounds[0]).toBe(false);
      expect(rounds.slice(4)).not.toContain(false);
    });
  });
});
