import { once } from 'node:events';
import { type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, test } from 'vitest';
import { runSpeculate } from '../harness/cli.ts';
import { createFixture } from '../harness/fixture.ts';
import { clientInfo, createStatelessMeta, startHttpWrap } from '../harness/mcp-client.ts';
import { startFakeServer } from '../harness/mcp-fake.ts';
import { createMockServer, startMockHttpServer } from '../harness/mcp-server.ts';

const initializeRequest = {
  id: 1,
  method: 'initialize',
  params: { protocolVersion: '2025-11-25', capabilities: {}, clientInfo },
};
const createToolCall = (name: string, args: object, _meta?: object) => ({
  id: 2,
  method: 'tools/call',
  params: { name, arguments: args, _meta },
});
const createMirroredHeaders = (name: string) => ({
  'mcp-protocol-version': '2026-07-28',
  'mcp-method': 'tools/call',
  'mcp-name': name,
});

async function sendRequest(url: string, message: object | string, headers: OutgoingHttpHeaders = {}, method = 'POST') {
  const body = typeof message === 'string' ? message : JSON.stringify({ jsonrpc: '2.0', ...message });
  const [response] = (await once(request(url, { method, headers }).end(body), 'response')) as [IncomingMessage];
  const session = { 'mcp-session-id': response.headers['mcp-session-id'] };
  return { status: response.statusCode, session, body: await text(response) };
}

describe.concurrent('wrap --listen', () => {
  test('serves only its secret path, to loopback hosts and origins', async (context) => {
    const server = await startMockHttpServer(context);
    const url = await startHttpWrap(context, ['--url', server.url]);
    context.expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/[\da-f-]{36}\/mcp$/);
    const rejections = [
      await sendRequest(new URL('/mcp', url).href, initializeRequest),
      await sendRequest(url.replace(/.\/mcp$/, 'x/mcp'), initializeRequest),
      await sendRequest(url, initializeRequest, { host: 'localhost.other.test' }),
      await sendRequest(url, initializeRequest, { origin: 'https://other.test' }),
      await sendRequest(url, initializeRequest, { origin: 'null' }),
      await sendRequest(url, 'not JSON'),
    ];
    context.expect(rejections.map(({ status }) => status)).toEqual([404, 404, 403, 403, 403, 400]);
    context.expect(server.requests).toEqual([]);
    const localHeaders = { origin: 'http://localhost:6274', authorization: 'Bearer token' };
    context.expect((await sendRequest(url, initializeRequest, localHeaders)).status).toBe(200);
    context.expect(server.requests[0]?.headers.authorization).toBe('Bearer token');
  });

  test('runs a separate server for each session until the session is deleted', async (context) => {
    const url = await startHttpWrap(context, ['--', ...createMockServer(context).command]);
    const [{ session: firstSession }, { session: secondSession }] = [
      await sendRequest(url, initializeRequest),
      await sendRequest(url, initializeRequest),
    ];
    const title = 'x'.repeat(1e6);
    await sendRequest(url, createToolCall('update_item', { id: 'a', title }), firstSession);
    context
      .expect((await sendRequest(url, createToolCall('get_item', { id: 'a' }), firstSession)).body.includes(title))
      .toBe(true);
    context.expect((await sendRequest(url, '', firstSession, 'DELETE')).status).toBe(200);
    context.expect((await sendRequest(url, createToolCall('get_item', { id: 'a' }), firstSession)).status).toBe(404);
    context
      .expect((await sendRequest(url, createToolCall('get_item', { id: 'a' }), secondSession)).body)
      .toContain('About a');
  });

  test('routes responses and cancellations of stateless clients that use the same id', async (context) => {
    const fakeServer = await startFakeServer(context);
    const url = await startHttpWrap(context, ['--mode', 'off', '--', ...fakeServer.command]);
    const server = await fakeServer.server;
    const responses = ['a', 'b'].map((name) =>
      sendRequest(url, createToolCall(name, {}, createStatelessMeta()), createMirroredHeaders(name)),
    );
    for (const { id, params } of [await server.receive(), await server.receive()].reverse()) {
      server.send({ id, result: { name: params.name } });
    }
    const bodies = (await Promise.all(responses)).map(({ body }) => JSON.parse(body));
    context.expect(bodies).toMatchObject(['a', 'b'].map((name) => ({ id: 2, result: { name } })));

    const abandoned = request(url, { method: 'POST', headers: createMirroredHeaders('c') }).on('error', () => {});
    abandoned.end(JSON.stringify(createToolCall('c', {}, createStatelessMeta())));
    const { id } = await server.receive();
    abandoned.destroy();
    context
      .expect(await server.receive())
      .toMatchObject({ method: 'notifications/cancelled', params: { requestId: id } });
  });

  test("does not serve a result that was prefetched with another client's credentials", async (context) => {
    const server = await startMockHttpServer(context);
    const rules = [{ trigger: 'list_items', tool: 'get_item', args: { id: '$args.query' } }];
    const url = await startHttpWrap(context, ['--url', server.url], { config: { reads: { rules, minLatencyMs: 0 } } });
    const callWithAuthorization = (authorization: string, tool: string, args: object) =>
      sendRequest(url, createToolCall(tool, args, createStatelessMeta()), {
        ...createMirroredHeaders(tool),
        authorization,
      });
    const listIdTypes = (id: string) =>
      server.listCalls().flatMap((call) => (call.args.id === id ? typeof call.id : []));
    await callWithAuthorization('ann', 'get_item', { id: 'first' });
    for (const [user, expected] of [
      ['ann', ['string']],
      ['bob', ['string', 'number']],
    ] as const) {
      await callWithAuthorization('ann', 'list_items', { query: user });
      await context.expect.poll(() => listIdTypes(user)).toEqual(['string']);
      await callWithAuthorization(user, 'get_item', { id: user });
      context.expect(listIdTypes(user)).toEqual(expected);
    }
  });

  test('exits immediately if the server cannot start', async (context) => {
    const { exitCode, stderr } = await runSpeculate(createFixture(context), [
      'wrap',
      '--listen',
      '--',
      'no-such-server',
    ]);
    context.expect([exitCode, stderr]).toEqual([1, context.expect.stringContaining('Cannot start no-such-server')]);
  });
});
