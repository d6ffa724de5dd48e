import { on, once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, type TestContext, test } from 'vitest';
import { maxMessageBytes } from '../../src/mcp/jsonrpc/message.ts';
import { listenForTest } from '../harness/loopback.ts';
import { clientInfo, createStatelessMeta, startWrap } from '../harness/mcp-client.ts';
import { createMockListener, startMockHttpServer } from '../harness/mcp-server.ts';

const eventStreamHeaders = { 'content-type': 'text/event-stream' };
const jsonHeaders = { 'content-type': 'application/json' };

/** Starts `wrap --url` for a server whose responses the test writes. */
async function wrapFakeHttpServer(context: TestContext, flags = ['--mode', 'off']) {
  const server = createServer();
  const requests = on(server, 'request');
  const client = startWrap(context, [...flags, '--url', `${await listenForTest(context, server)}/mcp?key=secret`]);
  async function receiveRequest() {
    const [request, response] = (await requests.next()).value as [IncomingMessage, ServerResponse];
    return { request, response, body: await text(request) };
  }
  /** Verifies that the session still works, and that no other request was sent first. */
  async function expectPing() {
    const pingResponse = client.request('ping');
    const { body, response } = await receiveRequest();
    const { id, method } = JSON.parse(body);
    context.expect(method).toBe('ping');
    response.writeHead(200, jsonHeaders).end(JSON.stringify({ jsonrpc: '2.0', id, result: {} }));
    context.expect((await pingResponse).result).toEqual({});
  }
  return { client, receiveRequest, expectPing };
}

const discoverResult = {
  resultType: 'complete',
  supportedVersions: ['2026-07-28'],
  capabilities: { tools: {} },
  _meta: { 'io.modelcontextprotocol/serverInfo': { name: 'mock', version: '1.0.0' } },
  ttlMs: 0,
  cacheScope: 'private',
};

describe.concurrent('wrap --url', () => {
  test('sends the configured and session headers on every request, up to the final DELETE', async (context) => {
    const server = await startMockHttpServer(context, { sse: true });
    const headers = ['--header', `Authorization: Bearer \${TOKEN}`, '--header', `X-Team:\${TEAM:-core}`];
    const client = startWrap(context, ['--url', server.url, ...headers], { env: { TOKEN: 'a:b' } });
    await client.initialize();
    await client.callTool('get_item', { id: 'a' });
    await client.close();
    const [first, ...laterRequests] = server.requests;
    const commonHeaders = { authorization: 'Bearer a:b', 'x-team': 'core', 'user-agent': context.expect.any(String) };
    context.expect(first?.headers).toMatchObject(commonHeaders);
    const session = { 'mcp-session-id': context.expect.any(String), 'mcp-protocol-version': '2025-11-25' };
    for (const { headers } of laterRequests) context.expect(headers).toMatchObject({ ...commonHeaders, ...session });
    context.expect(laterRequests.at(-1)?.method).toBe('DELETE');
  });

  test('relays bytes unchanged from JSON, and from an event stream split inside a character', async (context) => {
    const { client, receiveRequest } = await wrapFakeHttpServer(context, []);
    const request = '{"jsonrpc":"2.0", "id":9007199254740993,"method":"prompts/get","params":{"n":1.0},"acme":1}';
    const rpcResponse = '{"jsonrpc":"2.0", "id":9007199254740993,"result":{"n":1.0,"text":"🙂"},"acme":1}';
    const progress = '{"jsonrpc":"2.0","method":"notifications/progress"}';
    client.send(request);
    const first = await receiveRequest();
    context.expect(first.body).toBe(request);
    first.response.writeHead(200, jsonHeaders).end(rpcResponse);
    context.expect((await client.receive()).line).toBe(rpcResponse);

    client.send(request);
    const { response } = await receiveRequest();
    response.writeHead(200, eventStreamHeaders);
    for (const byte of Buffer.from(`: hello\r\n\r\ndata:${progress}\r\n\r\nevent: message\ndata: ${rpcResponse}\n\n`)) {
      await new Promise((resolve) => response.write(Buffer.of(byte), resolve));
    }
    context.expect([(await client.receive()).line, (await client.receive()).line]).toEqual([progress, rpcResponse]);
  });

  test('renews an expired session once for all calls, transparently to the client', async (context) => {
    const server = await startMockHttpServer(context);
    const client = startWrap(context, ['--url', server.url]);
    await client.initialize();
    await client.listToolNames();
    server.expireSessions();
    const ids = ['a', 'b', 'c'];
    const responses = await Promise.all(ids.map((id) => client.callToolForJson('update_item', { id, title: 'New' })));
    context.expect(responses.map(({ id }) => id)).toEqual(ids);
    context.expect(server.listCalls()).toHaveLength(3);
    context.expect(server.requests.filter(({ headers }) => !headers['mcp-session-id'])).toHaveLength(2);
    context.expect(client.unread).toEqual([]);
  });

  test('restores the setup messages and the GET stream in a renewed session', async (context) => {
    const receivedRequests: string[] = [];
    let session = 0;
    const server = createServer(async (request, response) => {
      const { id, method, params } = JSON.parse((await text(request)) || '{}');
      if (method === 'initialize') session++;
      else if (request.headers['mcp-session-id'] !== String(session)) return void response.writeHead(404).end();
      if (!method) {
        const notification = { jsonrpc: '2.0', method: `session ${session}` };
        return void response.writeHead(200, eventStreamHeaders).write(`data: ${JSON.stringify(notification)}\n\n`);
      }
      receivedRequests.push(JSON.stringify([method, params]));
      response.writeHead(id === undefined ? 202 : 200, { ...jsonHeaders, 'mcp-session-id': session });
      response.end(id === undefined ? '' : JSON.stringify({ jsonrpc: '2.0', id, result: {} }));
    });
    const client = startWrap(context, ['--url', await listenForTest(context, server)]);
    await client.initialize('session', { roots: {} });
    await client.request('logging/setLevel', { level: 'debug' });
    await client.request('resources/subscribe', { uri: 'test://a' });
    context.expect((await client.receive()).method).toBe('session 1');
    const setup = receivedRequests.splice(0);
    session++;
    await client.request('ping');
    context.expect(receivedRequests.slice(0, -1)).toEqual(setup);
    context.expect(setup[0]).toContain(JSON.stringify({ capabilities: { roots: {} }, clientInfo }).slice(1));
    context.expect((await client.receive()).method).toBe('session 3');
  });

  test('returns an error for a failed call without retrying', async (context) => {
    const { client, receiveRequest, expectPing } = await wrapFakeHttpServer(context);
    const faults: [string, (response: ServerResponse) => unknown][] = [
      ['HTTP 500', (response) => response.writeHead(500, { 'content-type': 'text/html' }).end('<h1>Oops')],
      ['HTTP 429', (response) => response.writeHead(429, { 'retry-after': '0' }).end()],
      ['HTTP 404', (response) => response.writeHead(404).end()],
      ['socket hang up', (response) => response.destroy()],
      [
        'contained no JSON-RPC response',
        (response) => response.writeHead(200, eventStreamHeaders).end(': nothing\n\n'),
      ],
      [
        'contained no JSON-RPC response',
        (response) => response.writeHead(200, { 'content-type': 'text/html' }).end('<h1>Log in'),
      ],
      ['aborted', (response) => response.writeHead(200, jsonHeaders).write('{"jsonrpc"', () => response.destroy())],
      [
        'Bad input',
        (response) => response.writeHead(400).end('{"jsonrpc":"2.0","id":null,"error":{"message":"Bad input"}}'),
      ],
    ];
    for (const [expectedText, injectFault] of faults) {
      const rpcResponse = client.callTool('update_item');
      injectFault((await receiveRequest()).response);
      const { message } = (await rpcResponse).error;
      context.expect(message).toContain(expectedText);
      context.expect(message).not.toContain('secret');
      await expectPing();
    }
  });

  test('reports an unreachable server until the server is reachable again', async (context) => {
    const server = createServer(createMockListener());
    const url = new URL(await listenForTest(context, server));
    await once(server.close(), 'close');
    const client = startWrap(context, ['--url', url.href]);
    context
      .expect((await client.initialize('stateless')).error.message)
      .toMatch(`${url.host} failed: connect ECONNREFUSED`);
    await once(server.listen(Number(url.port), url.hostname), 'listening');
    context.expect((await client.initialize('stateless')).result).toEqual(discoverResult);
  });

  test.for([jsonHeaders, eventStreamHeaders])(
    'replaces an oversized %j response with an error, and keeps running',
    async (headers, context) => {
      const { client, receiveRequest, expectPing } = await wrapFakeHttpServer(context);
      const rpcResponse = client.callTool('get_blob');
      const { response } = await receiveRequest();
      response.writeHead(200, headers).write(`${headers === jsonHeaders ? '' : 'data: '}{"result":"`);
      const mebibyte = Buffer.alloc(2 ** 20, 'x');
      for (let sentBytes = 0; sentBytes < maxMessageBytes; sentBytes += mebibyte.length) response.write(mebibyte);
      context.expect((await rpcResponse).error.message).toContain('limit of 256 MiB');
      await expectPing();
    },
  );

  test('cancels by closing the response, and in a session also by a notification', async (context) => {
    const { client, receiveRequest, expectPing } = await wrapFakeHttpServer(context);
    for (const _meta of [createStatelessMeta(), undefined]) {
      client.send({ id: 'slow', method: 'tools/call', params: { name: 'slow', _meta } });
      const closed = once((await receiveRequest()).response, 'close');
      client.send({ method: 'notifications/cancelled', params: { requestId: 'slow' } });
      await closed;
      if (!_meta) context.expect((await receiveRequest()).body).toContain('notifications/cancelled');
      await expectPing();
    }
    context.expect(client.unread).toEqual([]);
  });

  test('mirrors a 64-bit argument into its header exactly', async (context) => {
    const { client, receiveRequest } = await wrapFakeHttpServer(context);
    const listResponse = client.request('tools/list', { _meta: createStatelessMeta() });
    const tools = [{ name: 't', inputSchema: { properties: { n: { type: 'integer', 'x-mcp-header': 'N' } } } }];
    (await receiveRequest()).response
      .writeHead(200, jsonHeaders)
      .end(JSON.stringify({ jsonrpc: '2.0', id: 1, result: { tools } }));
    await listResponse;
    const params = `{"name":"t","arguments":{"n":9007199254740993},"_meta":${JSON.stringify(createStatelessMeta())}}`;
    client.send(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":${params}}`);
    context
      .expect((await receiveRequest()).request.headers)
      .toMatchObject({ 'mcp-name': 't', 'mcp-param-n': '9007199254740993' });
  });

  test('follows a redirect only within the origin', async (context) => {
    const otherServer = await startMockHttpServer(context);
    const mockListener = createMockListener();
    let location = '/mcp/';
    const redirectListener: RequestListener = (request, response) =>
      request.url === '/mcp' ? response.writeHead(307, { location }).end() : mockListener(request, response);
    const url = `${await listenForTest(context, createServer(redirectListener))}/mcp`;
    const client = startWrap(context, ['--url', url, '--header', 'X-Key: secret']);
    context.expect((await client.initialize('stateless')).result).toEqual(discoverResult);
    location = otherServer.url;
    context
      .expect((await client.initialize('stateless')).error.message)
      .toContain(`Redirect target: ${otherServer.url}`);
    context.expect(otherServer.requests).toEqual([]);
  });
});
