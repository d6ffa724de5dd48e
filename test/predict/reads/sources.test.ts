import { describe, expect, test } from 'vitest';
import type { JsonObject } from '../../../src/engine/operation.ts';
import {
  createEmptyModels,
  createTrackerServer,
  listAndReadItems,
  parseItemIds,
  ReadHarness,
  type ReadHarnessOptions,
  repeatTimes,
} from './harness.ts';

const echoArgs = (args: JsonObject) => args;
const getUniqueNumber = (round: number, index = 0) => 1000 + 37 * round + 7 * index;

describe('an argument is found', () => {
  interface SourceCase {
    location: string;
    createResult(n: number): unknown;
    createArgs(n: number): JsonObject;
  }
  const cases: SourceCase[] = [
    {
      location: 'in nested JSON',
      createResult: (n) => ({ data: { edges: [{ node: { number: n } }] } }),
      createArgs: (n) => ({ n }),
    },
    {
      location: 'in a key of JSON',
      createResult: (n) => ({ runs: { [`r${n}`]: { ok: true } } }),
      createArgs: (n) => ({ id: `r${n}` }),
    },
    {
      location: 'in truncated JSON',
      createResult: (n) => `{"id":"a${n}","body":"Lorem ips`,
      createArgs: (n) => ({ id: `a${n}` }),
    },
    {
      location: 'in JSON within a string',
      createResult: (n) => ({ text: JSON.stringify({ id: `a${n}`, title: 'A title' }) }),
      createArgs: (n) => ({ id: `a${n}` }),
    },
    {
      location: 'in a Python literal',
      createResult: (n) => `[{'name': 't${n}', 'kind': None}]`,
      createArgs: (n) => ({ table: `t${n}` }),
    },
    {
      location: 'in a Markdown table',
      createResult: (n) => `| Key | State |\n|---|---|\n| ENG-${n} | open |`,
      createArgs: (n) => ({ key: `ENG-${n}` }),
    },
    {
      location: 'in a Markdown link',
      createResult: (n) => `See [it](https://docs.test/p/${n}#top).`,
      createArgs: (n) => ({ url: `https://docs.test/p/${n}` }),
    },
    {
      location: 'in a labelled line',
      createResult: (n) => `Title: React\r\n- Library ID: /org/lib${n}\r\n`,
      createArgs: (n) => ({ library: `/org/lib${n}` }),
    },
    {
      location: 'after a hash sign',
      createResult: (n) => `Fixed by #${n}, at last.`,
      createArgs: (n) => ({ number: n }),
    },
    {
      location: 'in the segments of a URL',
      createResult: (n) => `At https://git.test/org${n}/app${n}/pull/${n}`,
      createArgs: (n) => ({ owner: `org${n}`, repo: `app${n}`, number: n }),
    },
    {
      location: 'as a number that becomes a string',
      createResult: (n) => ({ id: n }),
      createArgs: (n) => ({ id: String(n) }),
    },
    {
      location: 'as a single-element list',
      createResult: (n) => ({ id: `a${n}` }),
      createArgs: (n) => ({ ids: [`a${n}`] }),
    },
    {
      location: 'below the listed directory',
      createResult: (n) => `[FILE] f${n}.txt`,
      createArgs: (n) => ({ path: `q${n}/f${n}.txt` }),
    },
    {
      location: 'after a constant prefix',
      createResult: (n) => ({ branch: `b${n}` }),
      createArgs: (n) => ({ ref: `refs/heads/b${n}` }),
    },
    { location: 'in an earlier argument', createResult: () => 'ok', createArgs: (n) => ({ name: `q${n}` }) },
    {
      location: 'among constant arguments',
      createResult: (n) => ({ id: n }),
      createArgs: (n) => ({ id: n, view: { full: true }, state: 'open' }),
    },
    {
      location: 'at the start of a 1 MB result',
      createResult: (n) => ({ id: n, body: 'x'.repeat(2 ** 20) }),
      createArgs: (n) => ({ id: n }),
    },
    {
      location: 'as the cursor that ends a 1 MB result',
      createResult: (n) => ({ rows: repeatTimes(50_000, (i) => ({ title: `row ${i}` })), nextCursor: `c${n}` }),
      createArgs: (n) => ({ cursor: `c${n}` }),
    },
  ];

  test.each(cases)('$location', ({ createResult, createArgs }) => {
    const tools = {
      search: ({ query }: JsonObject) => createResult(Number(String(query).slice(1))),
      get_thing: echoArgs,
    };
    const harness = new ReadHarness({ site: { tools } });
    const served = repeatTimes(8, (round) => {
      harness.call('site.search', { query: `q${getUniqueNumber(round)}` });
      return harness.call('site.get_thing', createArgs(getUniqueNumber(round))).served;
    });
    expect(served.slice(5)).toEqual([true, true, true]);
  });
});

test('arguments from one list item are prefetched in the same call', () => {
  let round = 0;
  const list_pods = () =>
    repeatTimes(3, (i) => ({ name: `pod-${getUniqueNumber(round, i)}`, namespace: `ns-${getUniqueNumber(round, i)}` }));
  const harness = new ReadHarness({ cluster: { tools: { list_pods, get_pod: echoArgs } } });
  for (; round < 8; round++) {
    const pods: JsonObject[] = JSON.parse(harness.call('cluster.list_pods').text);
    const results = harness.callConcurrently(pods.map((pod) => ['cluster.get_pod', pod]));
    if (round > 4) expect(results.map(({ served }) => served)).toEqual([true, true, true]);
  }
});

test.each([
  { name: 'page', initialValue: 1, increment: 1 },
  { name: 'offset', initialValue: 0, increment: 50 },
])('the next $name is prefetched', ({ name, initialValue, increment }) => {
  const harness = new ReadHarness({ site: { tools: { list_rows: () => 'rows' } } });
  const served = repeatTimes(
    10,
    (page) => harness.call('site.list_rows', { table: 'users', [name]: initialValue + page * increment }).served,
  );
  expect(served.slice(6)).not.toContain(false);
});

test('only the items with the flag that the agent selects are prefetched', () => {
  let round = 0;
  const isDirectory = (index: number) => (index * 5 + round * 3) % 7 < 2;
  const list = () =>
    repeatTimes(7, (i) => ({ id: `n${getUniqueNumber(round, i)}`, type: isDirectory(i) ? 'directory' : 'note' }));
  const harness = new ReadHarness({ drive: { tools: { list, get_children: echoArgs } } });
  for (; round < 14; round++) {
    const previousCount = harness.prefetches.length;
    const nodes: { id: string; type: string }[] = JSON.parse(harness.call('drive.list').text);
    const directories = nodes.filter(({ type }) => type === 'directory');
    const results = harness.callConcurrently(directories.map(({ id }) => ['drive.get_children', { id }]));
    if (round < 10) continue;
    expect(results.map(({ served }) => served)).toEqual([true, true]);
    expect(harness.prefetches.slice(previousCount).filter(({ tool }) => tool === 'get_children')).toHaveLength(2);
  }
});

test('the item that the prompt names is prefetched at any index', () => {
  const titles = ['Billing', 'Search', 'Checkout', 'Profile', 'Export', 'Import', 'Invites'];
  let round = 0;
  const list = () => titles.map((title, index) => ({ id: `p${getUniqueNumber(round, index)}`, title }));
  const harness = new ReadHarness({ wiki: { tools: { list, get_page: echoArgs } } });
  for (; round < 12; round++) {
    const index = (round * 3) % titles.length;
    harness.sendPrompt(`What does the ${titles[index]?.toLowerCase()} page say?`);
    harness.call('wiki.list');
    const { served } = harness.call('wiki.get_page', { id: `p${getUniqueNumber(round, index)}` });
    if (round > 6) expect(served).toBe(true);
  }
});

test('an item that was already read is not prefetched again', () => {
  const harness = new ReadHarness({ tracker: createTrackerServer() });
  repeatTimes(8, () => listAndReadItems(harness));
  const ids = harness.prefetches.filter(({ tool }) => tool === 'get_item').map(({ args }) => args.id);
  expect(ids.length).toBeGreaterThan(10);
  expect(new Set(ids).size).toBe(ids.length);
});

test("a session's first reads are prefetched when the server connects", () => {
  const models = createEmptyModels();
  const served = repeatTimes(7, () => {
    const harness = new ReadHarness(
      { site: { tools: { get_guide: () => 'Guide', list_teams: () => 'Teams' } } },
      { models },
    );
    const results = [harness.call('site.get_guide'), harness.call('site.list_teams', { org: 'acme' })];
    harness.endSession();
    return results.every(({ served }) => served);
  });
  expect(served.slice(5)).toEqual([true, true]);
});

describe('a chain of three reads', () => {
  function runChainRounds(options: ReadHarnessOptions) {
    const createChainTool = (prefix: string) => (args: JsonObject) => ({
      [prefix]: `${prefix}${Object.values(args)[0]}`,
    });
    const harness = new ReadHarness(
      {
        site: { tools: { find: createChainTool('a'), get_a: createChainTool('b'), get_b: echoArgs }, latencyMs: 1000 },
      },
      options,
    );
    const rounds = repeatTimes(10, (round) => {
      const { a } = JSON.parse(harness.call('site.find', { name: `n${getUniqueNumber(round)}` }).text);
      harness.wait(3000);
      const sentEarly = harness.prefetches.some(({ args }) => args.b === `b${a}`);
      const { b } = JSON.parse(harness.call('site.get_a', { a }).text);
      return { sentEarly, ...harness.call('site.get_b', { b }) };
    });
    return rounds.at(-1);
  }

  test('continues from a prefetched result if the think time is short', () => {
    expect(runChainRounds({ thinkMs: 100 })).toMatchObject({ sentEarly: true, served: true, waitedMs: 0 });
  });

  test('waits for the real call if the think time is long', () => {
    expect(runChainRounds({ thinkMs: 5000 })).toMatchObject({ sentEarly: false, served: true, waitedMs: 0 });
  });
});

describe('a rule in the config', () => {
  const rule = { trigger: 'list_items', tool: 'get_item', forEach: '$result.items', args: { id: '$item.id' } };

  test('applies from the first call, up to its limit', () => {
    const harness = new ReadHarness({ tracker: createTrackerServer() }, { reads: { rules: [{ ...rule, limit: 2 }] } });
    const ids = parseItemIds(harness.call('tracker.list_items'));
    const results = harness.callConcurrently(ids.map((id) => ['tracker.get_item', { id }]));
    expect(results.map(({ served }) => served)).toEqual([true, true, false]);
  });

  test('yields a read only if its selectors match, at any depth', () => {
    const args = { id: '$result.items[1].id', filter: { queries: ['$args.query'] }, price: '$5' };
    const unmatchedRules = ['$result.items[9].id', '$args.constructor'].map((id) => ({ ...rule, args: { id } }));
    const rules = [{ trigger: 'list_items', tool: 'get_item', args }, ...unmatchedRules];
    const harness = new ReadHarness({ tracker: createTrackerServer() }, { reads: { rules } });
    harness.call('tracker.list_items', { query: 'open' });
    harness.wait(5000);
    expect(harness.prefetches.map(({ args }) => args)).toEqual([
      { id: 'item-102', filter: { queries: ['open'] }, price: '$5' },
    ]);
  });

  test('cannot start a write or a denied tool', () => {
    const rules = [rule, { ...rule, tool: 'update_item' }];
    const harness = new ReadHarness({ tracker: createTrackerServer() }, { reads: { rules, deny: ['get_*'] } });
    listAndReadItems(harness);
    expect(harness.prefetches).toEqual([]);
  });

  test('is suppressed if its reads are never requested', () => {
    const harness = new ReadHarness({ tracker: createTrackerServer() }, { reads: { rules: [rule] } });
    const prefetchCounts = repeatTimes(60, (round) => {
      harness.sendPrompt('List them');
      harness.call('tracker.list_items', { query: `q${getUniqueNumber(round)}` });
      harness.wait(2000);
      return harness.prefetches.length;
    });
    expect(prefetchCounts[2]).toBe(9);
    expect(prefetchCounts[59]).toBe(prefetchCounts[30]);
  });
});
