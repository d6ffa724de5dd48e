import { test, vi } from 'vitest';
import { defaultSettings } from '../../src/engine/settings.ts';
import { openSession } from '../../src/host/ipc/election.ts';
import { createFixture } from '../harness/fixture.ts';
import { startWrap } from '../harness/mcp-client.ts';
import { createMockServer } from '../harness/mcp-server.ts';
import { waitUntilReady } from '../harness/trace.ts';

test.skipIf(process.platform === 'win32')(
  'wrappers in one session share a stats tool and invalidation, and keep relaying after the host exits',
  async (context) => {
    const { expect } = context;
    const fixture = createFixture(context);
    vi.stubEnv('SPECULATE_STATE_DIR', fixture.state);
    context.onTestFinished(() => void vi.unstubAllEnvs());
    const host = await openSession({
      name: 'codex',
      session: 'shared',
      cwd: fixture.project,
      settings: { ...defaultSettings, checks: { ...defaultSettings.checks, enabled: false } },
      createClient: () => ({
        checkPermission: async () => ({ status: 'allowed' as const }),
        matchesShellCall: () => false,
      }),
    });
    let closed: Promise<void> | undefined;
    const closeHost = () => (closed ??= host.close());
    context.onTestFinished(closeHost);
    const rules = [{ trigger: 'list_items', tool: 'get_item', args: { id: '$args.query' } }];
    async function startWrapper(name: string) {
      const server = createMockServer(context);
      const options = {
        fixture,
        config: { reads: { rules, minLatencyMs: 0 } },
        env: { SPECULATE_SESSION: 'shared' },
      };
      const client = startWrap(context, ['--name', name, '--', ...server.command], options);
      await client.initialize();
      await client.listToolNames();
      return { client, countCalls: (id: string) => server.listCalls().filter(({ args }) => args.id === id).length };
    }
    const firstWrapper = await startWrapper('one');
    await expect.poll(() => firstWrapper.client.listToolNames()).toContain('speculate__stats');
    const secondWrapper = await startWrapper('two');
    expect(await secondWrapper.client.listToolNames()).not.toContain('speculate__stats');

    await secondWrapper.client.callTool('get_item', { id: 'first' });
    await secondWrapper.client.callTool('list_items', { query: 'served' });
    await waitUntilReady(fixture);
    await secondWrapper.client.callTool('get_item', { id: 'served' });
    expect((await firstWrapper.client.callToolForJson('speculate__stats')).byServer[0]).toMatchObject({
      server: 'two',
      hits: 1,
    });

    await secondWrapper.client.callTool('list_items', { query: 'invalidated' });
    await waitUntilReady(fixture);
    await firstWrapper.client.callTool('update_item', { id: 'a', title: 'New' });
    await secondWrapper.client.callTool('get_item', { id: 'invalidated' });

    await secondWrapper.client.callTool('list_items', { query: 'orphaned' });
    await waitUntilReady(fixture);
    await closeHost();
    expect((await secondWrapper.client.callToolForJson('get_item', { id: 'orphaned' })).id).toBe('orphaned');
    expect(['served', 'invalidated', 'orphaned'].map(secondWrapper.countCalls)).toEqual([1, 2, 2]);
  },
);
