import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import type { Agent } from '../../harness/agent.ts';
import { writeFiles } from '../../harness/files.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { createMock, type MockRequest } from '../../harness/mcp-mock.ts';
import { listLookupResults, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  bashSetups,
  createSessionFixture,
  createTrackerServer,
  listAndGetItems,
  listItemIds,
  readTestLog,
  runSpeculativeSession,
  warmUpPredictor,
} from './harness.ts';

/** Returns a command prefix that enters a new mount namespace and runs `script` there. */
const createMountPrefix = (script: string) => [
  'unshare',
  '--map-root-user',
  '--mount',
  'sh',
  '-c',
  `${script} && exec "$@"`,
  'sh',
];

async function runEditLoop(agent: Agent): Promise<void> {
  for (const value of ['2', '3']) {
    await agent.write('value.js', `${value}\n`);
    expect((await agent.shell('npm test')).output).toContain(`test saw ${value}`);
    expect(await listAndGetItems(agent)).toHaveLength(2);
  }
}

describe.for(bashSetups)("$title completes the agent's calls", (setup) => {
  test('when the state directory is read-only', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const within = createMountPrefix('mount -t tmpfs -o ro state "$SPECULATE_STATE_DIR"');
    await runSpeculativeSession(
      context,
      setup,
      fixture,
      { commandPrefix: within, servers: { tracker: createTrackerServer(context).entry } },
      runEditLoop,
    );
    expect(readTestLog(fixture)).toEqual(['2', '3']);
  });

  test('when the disk of the state directory fills up', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const fillScript =
      '(until [ -e ../fill ]; do sleep 0.05; done; cat /dev/zero > "$SPECULATE_STATE_DIR/zeros"; rm ../fill)';
    const within = createMountPrefix(
      `mount -t tmpfs -o size=4m state "$SPECULATE_STATE_DIR" && { ${fillScript} >/dev/null 2>&1 & }`,
    );
    await runSpeculativeSession(
      context,
      setup,
      fixture,
      { commandPrefix: within, servers: { tracker: createTrackerServer(context).entry } },
      async (agent) => {
        await warmUpPredictor(agent).finally(() => writeFileSync(join(fixture.root, 'fill'), ''));
        await waitUntil(fixture, () => !existsSync(join(fixture.root, 'fill')));
        await runEditLoop(agent);
      },
    );
    expect(readTestLog(fixture)).toEqual(['1', '2', '3']);
  });

  test('when the clock jumps', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const [preload, offset] = [join(fixture.root, 'clock.cjs'), join(fixture.root, 'offset')];
    // `Date.now` in every Node process is shifted by (file size - 400) days. The system clock is unchanged.
    const days = `require('fs').statSync(${JSON.stringify(offset)}).size - 400`;
    const preloadSource = `const now = Date.now; Date.now = () => now() + (${days}) * 86_400_000;`;
    writeFiles(fixture.root, { 'clock.cjs': preloadSource, offset: ' '.repeat(400) });
    await runSpeculativeSession(
      context,
      setup,
      fixture,
      { env: { NODE_OPTIONS: `--require ${preload}` } },
      async (agent) => {
        await warmUpPredictor(agent);
        for (const days of [400, -400]) {
          await agent.write('value.js', '2\n');
          await waitUntilReady(fixture);
          writeFileSync(offset, ' '.repeat(400 + days));
          writeFileSync(join(fixture.project, 'value.js'), `${days}\n`);
          await agent.shell('npm test');
        }
      },
    );
    expect(readTestLog(fixture)).toEqual(['1', '400', '-400']);
  });

  test('when the workspace is deleted', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      await warmUpPredictor(agent);
      await agent.write('value.js', '2\n');
      await waitUntilReady(fixture);
      rmSync(fixture.project, { recursive: true });
      const { failed, output } = await agent.shell('npm test');
      expect([failed, output]).toEqual([true, expect.not.stringContaining('test saw')]);
    });
    expect(listLookupResults(fixture)).not.toContain('hit');
  });

  test('when a server never responds to a prefetch', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const mock = createMock({ latencyMs: 100, itemCount: 1 });
    let shouldHang = false;
    let hungRequestCount = 0;
    const server = createServer(async (request, response) => {
      if (request.method !== 'POST') return void response.writeHead(405).end();
      const message = (await json(request)) as MockRequest;
      if (shouldHang && message.params?.name === 'get_item') return void hungRequestCount++;
      const mockResponse = await mock(message);
      response
        .writeHead(mockResponse ? 200 : 202, { 'content-type': 'application/json' })
        .end(JSON.stringify(mockResponse));
    });
    const servers = { tracker: { url: await listenForTest(context, server) } };
    const { exitCode } = await runSpeculativeSession(context, setup, fixture, { servers }, async (agent) => {
      for (let round = 0; round < 4; round++) await listAndGetItems(agent);
      shouldHang = true;
      const [id] = await listItemIds(agent);
      await waitUntil(fixture, () => hungRequestCount);
      shouldHang = false;
      expect((await agent.mcp('tracker', 'get_item', { id })).output).toContain(`About ${id}`);
    });
    expect(exitCode).toBe(0);
  });
});
