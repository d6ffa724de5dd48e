import { setTimeout as sleep } from 'node:timers/promises';
import { describe, type TestContext, test } from 'vitest';
import { createFixture } from '../harness/fixture.ts';
import { type ProtocolKind, type StdioClient, startWrap } from '../harness/mcp-client.ts';
import { createMockServer, type MockOptions, startMockHttpServer } from '../harness/mcp-server.ts';

const mockOptions: MockOptions = { latencyMs: 300, itemCount: 2 };
const thinkTimeMs = 100;

async function startServer(context: TestContext, transport: string) {
  if (transport === 'stdio') {
    const server = createMockServer(context, mockOptions);
    return { ...server, args: ['--', ...server.command] };
  }
  const server = await startMockHttpServer(context, mockOptions);
  return { ...server, args: ['--url', server.url] };
}

/** Lists the items, reads each one, and returns their ids. */
async function listAndReadItems(client: StdioClient): Promise<string[]> {
  const { items } = await client.callToolForJson('list_items', { query: 'open' });
  for (const { id } of items) {
    await sleep(thinkTimeMs);
    await client.callToolForJson('get_item', { id });
  }
  return items.map(({ id }: { id: string }) => id);
}

describe.concurrent('wrap without a config', () => {
  test.for<[string, ProtocolKind]>([
    ['stdio', 'session'],
    ['HTTP', 'stateless'],
  ])('on %s with the %s protocol, prefetches items from the fifth round until a write', async (mode, context) => {
    const { expect } = context;
    const server = await startServer(context, mode[0]);
    const fixture = createFixture(context);
    const client = startWrap(context, server.args, { fixture });
    await client.initialize(mode[1]);
    await client.listToolNames();
    const listSenders = (id: string) =>
      server
        .listCalls()
        .flatMap((call) => (call.args.id === id ? (typeof call.id === 'string' ? 'prefetch' : 'agent') : []));

    for (let roundIndex = 0; roundIndex < 4; roundIndex++) await listAndReadItems(client);
    for (const id of [...(await listAndReadItems(client)), ...(await listAndReadItems(client))])
      expect(listSenders(id)).toEqual(['prefetch']);

    const [{ id }] = (await client.callToolForJson('list_items', { query: 'open' })).items;
    await expect.poll(() => listSenders(id)).toEqual(['prefetch']);
    await client.callTool('update_item', { id, title: 'New' });
    expect(await client.callToolForJson('get_item', { id })).toEqual({ id, title: 'New', revision: 1 });
    expect(client.unread).toEqual([]);
    expect(await client.close()).toBe(0);

    const secondClient = startWrap(context, server.args, { fixture });
    await secondClient.initialize(mode[1]);
    await secondClient.listToolNames();
    const previousCallCount = server.listCalls().length;
    await listAndReadItems(secondClient);
    expect(server.listCalls().slice(previousCallCount)).toContainEqual(
      expect.objectContaining({ tool: 'get_item', id: expect.any(String) }),
    );
  });
});
