// Eligibility, the config and the stats tool behave the same for every read source.
import { describe, test } from 'vitest';
import type { Config } from '../../../src/config/schema.ts';
import type { PredictionRule } from '../../../src/engine/settings.ts';
import { createFixture, type Fixture } from '../../harness/fixture.ts';
import { createMockServer, type MockOptions, type MockServer } from '../../harness/mcp-server.ts';
import { readTrace, waitUntil } from '../../harness/trace.ts';
import { drivers, type ReadClient } from '../../mcp/read-drivers.ts';

type MockTools = NonNullable<MockOptions['tools']>;

/** Returns rules that predict a call of each of `tools` with the id of a preceding `find_thing {id}`. */
const createRules = (tools: MockTools): PredictionRule[] =>
  tools.map(({ name, params }) => ({ trigger: 'find_thing', tool: name, args: createArguments(params, '$args.id') }));
const createArguments = (params: string[] = ['id'], value: string) =>
  Object.fromEntries(params.map((name) => [name, value]));
const addTriggerTool = (tools: MockTools): MockTools =>
  [{ name: 'find_thing' }, ...tools].map((tool) => ({ params: ['id'], ...tool }));
const listToolsCalledWith = (server: MockServer, id: string) =>
  server.listCalls().flatMap(({ tool, args }) => (args.id === id && tool !== 'find_thing' ? tool : []));
const listTraceEntries = (fixture: Fixture, type: string) => readTrace(fixture).filter((entry) => entry.type === type);
const waitForDiscard = (fixture: Fixture, reason: string) =>
  waitUntil(fixture, () =>
    listTraceEntries(fixture, 'discard').some((entry) => 'reason' in entry && entry.reason === reason),
  );

/** Ineligible tools are listed first, so that they would be prefetched first. */
const cases: Record<
  string,
  { serverConfig?: NonNullable<Config['servers']>[string]; tools: MockTools; expectedPrefetches: string[] }
> = {
  off: { serverConfig: { mode: 'off' }, tools: [{ name: 'get_ticket' }], expectedPrefetches: [] },
  browser: { tools: [{ name: 'page_navigate', readOnly: false }, { name: 'get_page' }], expectedPrefetches: [] },
  quick: { serverConfig: { minLatencyMs: 10_000 }, tools: [{ name: 'get_ticket' }], expectedPrefetches: [] },
  strict: {
    serverConfig: { mode: 'strict', allow: ['get_tick*'] },
    tools: [{ name: 'get_user' }, { name: 'get_ticket' }],
    expectedPrefetches: ['get_ticket'],
  },
  annotated: {
    serverConfig: { allow: ['get_salary', 'get_allowed'], lifetimeMsByTool: { get_price: 0 } },
    tools: [
      { name: 'get_unhinted', readOnly: false },
      ...['replace_symbol', 'sequentialthinking', 'wait_for', 'select_page', 'get_env'].map((name) => ({ name })),
      { name: 'get_report', params: ['id', 'output_path'] },
      { name: 'get_salary' },
      { name: 'get_price' },
      { name: 'get_allowed', readOnly: false },
      { name: 'get_ticket' },
    ],
    expectedPrefetches: ['get_allowed', 'get_ticket'],
  },
};

describe.for(Object.entries(drivers))('reads through %s', ([, runDriver]) => {
  test('prefetches only eligible tools, with the stats tool disabled', async (context) => {
    const entries = Object.entries(cases);
    const servers = Object.fromEntries(
      entries.map(([name, { tools }]) => [name, createMockServer(context, { tools: addTriggerTool(tools) })]),
    );
    const config: Config = {
      statsTool: false,
      reads: { minLatencyMs: 0, deny: ['*_salary'] },
      servers: Object.fromEntries(
        entries.map(([name, { serverConfig, tools }]) => [name, { ...serverConfig, rules: createRules(tools) }]),
      ),
    };
    const fixture = createFixture(context);
    const listPrefetchedTools = (name: string) => listToolsCalledWith(servers[name] as MockServer, 'next').sort();
    await runDriver(context, { fixture, servers, config }, async (readClient) => {
      for (const [name, { tools, expectedPrefetches }] of entries) {
        for (const tool of tools)
          await readClient.callTool(name, tool.name, createArguments(tool.params, `first ${tool.name}`));
        await readClient.callTool(name, 'find_thing', { id: 'next' });
        await waitUntil(fixture, () => listPrefetchedTools(name).length >= expectedPrefetches.length);
      }
      context.expect(await readClient.getStats('annotated')).toBeUndefined();
    });
    for (const [name, { expectedPrefetches }] of entries)
      context.expect(listPrefetchedTools(name), name).toEqual(expectedPrefetches);
  });

  test('a forEach rule prefetches sequentially within its limits, as the stats tool reports', async (context) => {
    const tracker = createMockServer(context, { itemCount: 4, latencyMs: 60 });
    const rules = [
      { trigger: 'list_items', tool: 'get_item', forEach: '$result.items', args: { id: '$item.id' }, limit: 3 },
    ];
    const config = { servers: { tracker: { rules, callsPerMinute: 4, minLatencyMs: 0 } } };
    const fixture = createFixture(context);
    await runDriver(context, { fixture, servers: { tracker }, config }, async (readClient) => {
      await readClient.callTool('tracker', 'get_item', { id: 'first' });
      await readClient.callTool('tracker', 'list_items', { query: 'open' });
      await waitUntil(fixture, () => listTraceEntries(fixture, 'ready').length === 3);
      const order = readTrace(fixture).flatMap(({ type }) => (type === 'launch' || type === 'ready' ? type : []));
      context.expect(order.join(' ')).toBe('launch ready launch ready launch ready');
      context.expect(await readClient.callTool('tracker', 'get_item', { id: 'item-101' })).toContain('About item-101');
      await readClient.callTool('tracker', 'update_item', { id: 'item-102', title: 'New' });

      const stats = await readClient.getStats('tracker');
      const counters = { hits: 1, launched: 3, wasted: 2 };
      context.expect(stats?.byServer).toMatchObject([{ server: 'tracker', ...counters }]);
      context
        .expect(stats?.byTool[0])
        .toMatchObject({ server: 'tracker', tool: 'get_item', hitRate: 0.5, ...counters });
      // The saving is net of Speculate's overhead, and may be negative on a busy machine.
      context.expect(stats?.savedMs).toBeTypeOf('number');
      context.expect(stats?.maxAgeMs).toBeGreaterThan(0);

      await readClient.callTool('tracker', 'list_items', { query: 'closed' });
      await waitUntil(fixture, () => listTraceEntries(fixture, 'ready').length === 4);
      await readClient.getStats('tracker');
    });
    const requestedIds = tracker.listCalls().flatMap(({ tool, args }) => (tool === 'get_item' ? args.id : []));
    context.expect(requestedIds).toEqual(['first', 'item-101', 'item-102', 'item-103', 'item-105']);
  });

  test('a prefetch that returns a task is not served', async (context) => {
    const tracker = createMockServer(context, { protocol: 'stateless', taskItemId: 'slow' });
    const rules = [{ trigger: 'list_items', tool: 'get_item', args: { id: 'slow' } }];
    const fixture = createFixture(context);
    await runDriver(
      context,
      { fixture, servers: { tracker }, config: { reads: { minLatencyMs: 0, rules } } },
      async (readClient) => {
        await readClient.callTool('tracker', 'get_item', { id: 'first' });
        await readClient.callTool('tracker', 'list_items', { query: 'open' });
        await waitForDiscard(fixture, 'error');
        await readClient.callTool('tracker', 'get_item', { id: 'slow' });
      },
    );
    context.expect(listToolsCalledWith(tracker, 'slow')).toEqual(['get_item', 'get_item']);
    // Headless Claude Code does not declare the tasks extension, and rejects the result without exposing the task id.
    const expectedCancellations = runDriver === drivers.wrap ? [{ taskId: 'task-1' }] : [];
    const cancellations = tracker.listCalls().flatMap(({ tool, args }) => (tool === 'tasks/cancel' ? args : []));
    context.expect(cancellations).toEqual(expectedCancellations);
  });

  test.for(['session', 'stateless'] as const)(
    'with the %s protocol, no stale, failed or interactive prefetch is served',
    async (protocol, context) => {
      const names = ['flushed', 'expiring', 'failing', 'asking', 'limited'] as const;
      const tools = names.map((name) => ({ name: `get_${name}` }));
      const server = createMockServer(context, {
        tools: addTriggerTool([...tools, { name: 'replace_symbol' }]),
        errors: { failing: 'Not found', limited: '429 Too Many Requests' },
        elicitationItemId: 'asking',
        protocol,
      });
      const rules = names.map((name) => ({
        trigger: 'find_thing',
        tool: `get_${name}`,
        args: { id: `$args.${name}` },
      }));
      const config: Config = {
        // At low effort only the rules reach the threshold, so the awaited discards cannot be of learned predictions.
        effort: 'low',
        reads: { minLatencyMs: 0, rules, lifetimeMsByTool: { get_expiring: 200 } },
      };
      const fixture = createFixture(context);
      const callTrigger = (readClient: ReadClient, name: string, id = name) =>
        readClient.callTool('s', 'find_thing', { [name]: id });
      await runDriver(context, { fixture, servers: { s: server }, config }, async (readClient) => {
        const callTool = (name: string, id = name) => readClient.callTool('s', `get_${name}`, { id });
        for (const name of names) await callTool(name, `first ${name}`);

        await callTrigger(readClient, 'flushed');
        await waitUntil(fixture, () => listTraceEntries(fixture, 'ready').length > 0);
        await readClient.callTool('s', 'replace_symbol', { id: 'a' });
        await waitForDiscard(fixture, 'write');
        await callTool('flushed');

        await callTrigger(readClient, 'expiring');
        await waitForDiscard(fixture, 'expired');
        await callTool('expiring');

        await callTrigger(readClient, 'failing');
        await waitForDiscard(fixture, 'error');
        await callTool('failing');

        await callTrigger(readClient, 'asking');
        await waitForDiscard(fixture, 'interactive');
        await callTrigger(readClient, 'asking', 'suspended');

        await callTrigger(readClient, 'limited');
        await waitForDiscard(fixture, 'rate-limited');
        await callTrigger(readClient, 'flushed', 'paused');
        context.expect((await readClient.getStats('s'))?.hits).toBe(0);
      });
      const counts = ['flushed', 'expiring', 'failing', 'suspended', 'paused'].map(
        (id) => listToolsCalledWith(server, id).length,
      );
      context.expect(counts).toEqual([2, 2, 2, 0, 0]);
    },
  );
});
