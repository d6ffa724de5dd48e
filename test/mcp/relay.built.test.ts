import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, test } from 'vitest';
import { maxMessageBytes } from '../../src/mcp/jsonrpc/message.ts';
import { McpRelay } from '../../src/mcp/relay.ts';
import type { UpstreamEvents, UpstreamFactory } from '../../src/mcp/transport/upstream.ts';
import { startWrap } from '../harness/mcp-client.ts';
import { flushMessages, respondToNext, wrapFakeServer } from '../harness/mcp-fake.ts';
import { createMockServer } from '../harness/mcp-server.ts';

const unusualMembers = '"x":{"big":9007199254740993, "one":1.0,"e":"\\u00e9\\/"},"x":null';

test('becomes idle at the last response of a long queue, with a subscription still open', async ({ expect }) => {
  let server: UpstreamEvents | undefined;
  let responseCount = 0;
  const connect: UpstreamFactory = (events) => {
    server = events;
    return { send() {}, async close() {} };
  };
  const relay = new McpRelay(connect, {
    onMessage: () => responseCount++,
    onEnded() {},
    getBackpressure: () => undefined,
  });
  // Enough requests that a quadratic implementation would take minutes.
  const ids = Array.from({ length: 150_000 }, (_, id) => String(id));
  const message = { bytes: Buffer.alloc(0), fields: new Map() };
  relay.handleClientMessage({ ...message, id: '"news"', method: 'subscriptions/listen' });
  for (const id of ids) relay.handleClientMessage({ ...message, id, method: 'ping' });
  const countWhenIdle = relay.waitUntilIdle().then(() => responseCount);
  for (const id of ids.slice(1)) server?.onMessage({ ...message, id });
  await nextTurn();
  server?.onMessage({ ...message, id: '0' });
  expect(await countWhenIdle).toBe(ids.length);
});

describe.concurrent('wrap on stdio', () => {
  test('relays every kind of message byte for byte', async (context) => {
    const { client, server } = await wrapFakeServer(context);
    const methods = ['initialize', 'server/discover', 'resources/read', 'prompts/get', 'tasks/get', 'acme/custom'];
    const serverMethods = ['sampling/createMessage', 'elicitation/create', 'roots/list', 'ping'];
    const notificationNames = ['progress', 'message', 'resources/updated', 'tasks/status', 'acme'];
    const formatRequest = (method: string) =>
      `{ "method":"${method}","id":"\\u0061","params":{${unusualMembers}},${unusualMembers},"jsonrpc":"2.0"}`;
    const response = `{"result":{${unusualMembers}},${unusualMembers},"jsonrpc":"2.0" ,"id":"a"}\t`;
    const script = [
      ...methods.flatMap((method) => [[client, formatRequest(method)] as const, [server, response] as const]),
      ...serverMethods.flatMap((method) => [[server, formatRequest(method)] as const, [client, response] as const]),
      ...notificationNames.map(
        (name) => [server, `{"jsonrpc":"2.0","method":"notifications/${name}",${unusualMembers}}`] as const,
      ),
      [client, '{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}'] as const,
      [client, '[{"jsonrpc":"2.0","id":1,"method":"ping"}]'] as const,
      [server, '[{"jsonrpc":"2.0","id":1,"result":{}}]'] as const,
    ];
    for (const [sender, line] of script) {
      sender.send(line);
      context.expect((await (sender === client ? server : client).receive()).line).toBe(line);
    }
  });

  test('distinguishes ids that differ only beyond 53 bits or in type', async (context) => {
    const { client, server } = await wrapFakeServer(context);
    const ids = ['9007199254740992', '9007199254740993', '7', '"7"'];
    for (const id of ids) client.send(`{"jsonrpc":"2.0","id":${id},"method":"prompts/list"}`);
    for (const id of ids) context.expect((await server.receive()).line).toContain(`"id":${id},`);
    server.output.end();
    for (const id of ids) context.expect((await client.receive()).line).toContain(`"id":${id},"error"`);
  });

  test('relays both a cancellation and a concurrent response', async (context) => {
    const { client, server } = await wrapFakeServer(context);
    client.send({ id: 1, method: 'resources/read', params: { uri: 'slow://' } });
    client.send({ method: 'notifications/cancelled', params: { requestId: 1, reason: 'Escape' } });
    await respondToNext(server);
    context.expect((await server.receive()).params).toEqual({ requestId: 1, reason: 'Escape' });
    context.expect(await client.receive()).toMatchObject({ id: 1, result: {} });
  });

  test("redirects a server's banner to stderr, with no other output", async (context) => {
    const session = await wrapFakeServer(context);
    session.server.output.write('Starting the server...\n\r\n{"level":"info","msg":"ready"}\n');
    await flushMessages(session);
    await session.client.close();
    context.expect(session.client.unread).toEqual([]);
    context.expect(session.client.stderr).toBe('Starting the server...\n{"level":"info","msg":"ready"}\n');
  });

  test('preserves a multibyte character that arrives one byte at a time', async (context) => {
    const { client, server } = await wrapFakeServer(context);
    const line = '{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"🙂 é 世界"}}';
    for (const [sender, receiver] of [[server, client] as const, [client, server] as const]) {
      for (const byte of Buffer.from(`${line}\n`)) {
        await new Promise((resolve) => sender.output.write(Buffer.of(byte), resolve));
        await nextTurn();
      }
      context.expect((await receiver.receive()).line).toBe(line);
    }
  });

  test('relays a 1 MB argument and a 12 MB response', async (context) => {
    const server = createMockServer(context, { tools: [{ name: 'echo' }] });
    const client = startWrap(context, ['--', ...server.command]);
    await client.initialize();
    const text = 'é'.repeat(500_000);
    context.expect((await client.callToolForJson('echo', { text })).text === text).toBe(true);
    context.expect((await client.callTool('get_blob', { bytes: 12e6 })).result.content[0].text.length).toBe(12e6);
    context.expect((await client.request('ping')).result).toEqual({});
  });

  test('replaces an oversized response with an error, and keeps running', async (context) => {
    const session = await wrapFakeServer(context);
    const { client, server } = session;
    const response = client.request('resources/read');
    const { id } = await server.receive();
    const mebibyte = Buffer.alloc(2 ** 20, 'x');
    server.output.write('{"result":{"text":"');
    for (let sentBytes = 0; sentBytes < maxMessageBytes; sentBytes += mebibyte.length) server.output.write(mebibyte);
    server.output.write(`"},"jsonrpc":"2.0","id":${id}}\n`);
    context.expect((await response).error.message).toContain('limit of 256 MiB');
    await flushMessages(session);
  });

  test.for([
    ['the mode is off', ['--mode', 'off'], {}],
    ['SPECULATE_DISABLE is set', [], { SPECULATE_DISABLE: '1' }],
  ] as const)('adds no tool when %s', async ([, flags, env], context) => {
    const client = startWrap(context, [...flags, '--', ...createMockServer(context).command], { env });
    await client.initialize();
    context.expect(await client.listToolNames()).toEqual(['list_items', 'get_item', 'update_item', 'get_blob']);
  });
});
