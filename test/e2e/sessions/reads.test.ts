import { describe, expect, test } from 'vitest';
import type { Agent } from '../../harness/agent.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { startMockHttpServer } from '../../harness/mcp-server.ts';
import { listLiveJobs, parseReport, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  bashSetups,
  createSessionFixture,
  createTrackerServer,
  listAndGetItems,
  listItemIds,
  runSpeculativeSession,
  serializeResults,
} from './harness.ts';

const countHits = (fixture: Fixture) => readTrace(fixture).filter(({ type }) => type === 'hit').length;

async function warmUpReadPredictor(agent: Agent): Promise<void> {
  for (let round = 1; round < 5; round++) await listAndGetItems(agent);
}

describe.for(bashSetups)('$title', (setup) => {
  test('serves prefetched details unless a write has invalidated them', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const { entry, listCalls } = createTrackerServer(context);
    const countRequests = (id: string) =>
      listCalls().filter(({ tool, args }) => tool === 'get_item' && args.id === id).length;
    const waitUntilPrefetched = (ids: string[]) =>
      waitUntil(fixture, () => ids.every(countRequests) && listLiveJobs(fixture).every(({ ready }) => ready));
    await runSpeculativeSession(context, setup, fixture, { servers: { tracker: entry } }, async (agent) => {
      await warmUpReadPredictor(agent);
      const ids = await listItemIds(agent);
      await waitUntilPrefetched(ids);
      const initialCount = countHits(fixture);
      for (const id of ids) await agent.mcp('tracker', 'get_item', { id });
      expect([countHits(fixture) - initialCount, ...ids.map(countRequests)]).toEqual([2, 1, 1]);

      const updatedIds = await listItemIds(agent);
      await waitUntilPrefetched(updatedIds);
      await agent.mcp('tracker', 'update_item', { id: updatedIds[0], title: 'Renamed' });
      for (const id of updatedIds)
        expect((await agent.mcp('tracker', 'get_item', { id })).output).toMatch(/revision\W+1/);

      const [invalidatedId = ''] = await listItemIds(agent);
      await waitUntilPrefetched([invalidatedId]);
      await agent.shell('echo 1 > value.js');
      await agent.mcp('tracker', 'get_item', { id: invalidatedId });
      expect(countRequests(invalidatedId)).toBeGreaterThan(1);
    });
  });

  test('returns the results of a session without Speculate in every --observe mode', async (context) => {
    const outcomes = [];
    for (const run of [undefined, ['--observe', 'off'], ['--observe', 'hooks']]) {
      const fixture = await createSessionFixture(context, setup);
      const { entry, listCalls } = createTrackerServer(context);
      const session = await runSpeculativeSession(
        context,
        setup,
        fixture,
        { run, servers: { tracker: entry } },
        async (agent) => {
          await warmUpReadPredictor(agent);
          await listAndGetItems(agent, async () => run && waitUntilReady(fixture, 2));
          await agent.mcp('tracker', 'no_such_tool');
        },
      );
      if (run)
        expect(parseReport(session)).toMatchObject({
          observe: { active: run[1] },
          reads: { hits: expect.toSatisfy((n) => n > 1) },
        });
      const details = listCalls().flatMap(({ tool, args }) => (tool === 'get_item' ? [args.id] : []));
      outcomes.push([
        serializeResults(session.agent, fixture),
        details.sort(),
        session.exitCode,
        session.modelRequests,
      ]);
    }
    expect(outcomes.slice(1)).toEqual([outcomes[0], outcomes[0]]);
  });

  test('never calls a tool that a rule denies', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const { entry, listCalls } = createTrackerServer(context);
    const servers = { tracker: entry };
    await runSpeculativeSession(context, setup, fixture, { servers }, warmUpReadPredictor);
    const initialCount = listCalls().length;
    await runSpeculativeSession(
      context,
      setup,
      fixture,
      { servers, deny: { tools: ['tracker/get_item'] } },
      async (agent) => {
        await listAndGetItems(agent);
        await listItemIds(agent);
      },
    );
    expect(
      new Set(
        listCalls()
          .slice(initialCount)
          .map(({ tool }) => tool),
      ),
    ).toEqual(new Set(['list_items']));
  });

  test("predicts a read from the prompt, and from another server's result", async (context) => {
    const fixture = await createSessionFixture(context, setup);
    // These servers persist across the sessions, so that every round has new ids.
    const tracker = await startMockHttpServer(context, { latencyMs: 100, itemCount: 1 });
    const wiki = await startMockHttpServer(context, {
      latencyMs: 100,
      tools: [{ name: 'get_notes', params: ['item'] }],
    });
    const servers = { tracker: { url: tracker.url }, wiki: { url: wiki.url } };
    const countRequests = ({ listCalls }: typeof wiki, value: string) =>
      listCalls().filter(({ args }) => Object.values(args).includes(value)).length;
    for (let round = 1; round <= 5; round++) {
      const issueId = `BUG-${round}07${round}`;
      await runSpeculativeSession(
        context,
        setup,
        fixture,
        { servers, prompt: `Look into ${issueId} please` },
        async (agent) => {
          if (round === 5) await waitUntil(fixture, () => countRequests(tracker, issueId));
          await agent.mcp('tracker', 'get_item', { id: issueId });
          const [item = ''] = await listItemIds(agent);
          if (round === 5) await waitUntil(fixture, () => countRequests(wiki, item));
          await agent.mcp('wiki', 'get_notes', { item });
          expect([countRequests(tracker, issueId), countRequests(wiki, item)]).toEqual([1, 1]);
        },
      );
    }
  });
});

describe.for(bashSetups.filter(({ harness }) => harness.client === 'codex'))('$title', (setup) => {
  test('invalidates reads on input to a running command, but not on a poll', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const { entry, listCalls } = createTrackerServer(context);
    const countRequests = (id: string) =>
      listCalls().filter(({ tool, args }) => tool === 'get_item' && args.id === id).length;
    await runSpeculativeSession(context, setup, fixture, { servers: { tracker: entry } }, async (agent) => {
      await warmUpReadPredictor(agent);
      await agent.call({
        kind: 'native',
        tool: 'exec_command',
        args: { cmd: 'sh', tty: true, yield_time_ms: 1000, poll: false },
      });
      // Prefetching resumes with the agent's next call.
      await agent.shell('ls');
      const countRequestsAfterInput = async (chars: string) => {
        const [id = ''] = await listItemIds(agent);
        await waitUntil(fixture, () => countRequests(id) > 0 && listLiveJobs(fixture).every(({ ready }) => ready));
        await agent.call({ kind: 'native', tool: 'write_stdin', args: { chars, yield_time_ms: 250 } });
        await agent.mcp('tracker', 'get_item', { id });
        return countRequests(id);
      };
      expect(await countRequestsAfterInput('')).toBe(1);
      expect(await countRequestsAfterInput('true\n')).toBeGreaterThan(1);
    });
  });
});
