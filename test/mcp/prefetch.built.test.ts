// The messages of a prefetch, and the conditions under which its result is served.
import { describe, type TestContext, test } from 'vitest';
import type { JsonObject } from '../../src/engine/operation.ts';
import { createStatelessMeta, type ProtocolKind, type ReceivedMessage } from '../harness/mcp-client.ts';
import { type FakeSession, flushMessages, respondToNext, wrapFakeServer } from '../harness/mcp-fake.ts';

const createTextResult = (text: string) => ({ content: [{ type: 'text', text }] });
const tools = ['find_user', 'get_user', 'set_user'].map((name) => ({
  name,
  inputSchema: { type: 'object', properties: { id: {} } },
  annotations: { readOnlyHint: name !== 'set_user' },
}));
const rules = [{ trigger: 'find_user', tool: 'get_user', args: { id: '$args.id' } }];
const elicitation = { id: 'ask', method: 'elicitation/create', params: { message: 'Sure?' } };

/** Makes a call that must reach the server, and returns the request that the server received. */
async function makeRealCall({ client, server }: FakeSession, params: JsonObject): Promise<ReceivedMessage> {
  const response = client.request('tools/call', params);
  const request = await server.receive(({ method, id }) => method === 'tools/call' && typeof id === 'number');
  server.send({ id: request.id, result: createTextResult('real') });
  await response;
  return request;
}

/** Returns a session in which a prefetch of `get_user {id}` has just been sent. */
async function startPrefetch(context: TestContext, protocol: ProtocolKind = 'session', id: number | string = 'ann') {
  const session = await wrapFakeServer(context, { config: { reads: { rules, minLatencyMs: 0 } } });
  const { client, server } = session;
  await Promise.all([client.initialize(protocol, { elicitation: {} }), respondToNext(server)]);
  await Promise.all([client.listToolNames(), respondToNext(server, { tools })]);
  await makeRealCall(session, { name: 'get_user', arguments: { id: 'first' } });
  const _meta = { ...(protocol === 'stateless' && createStatelessMeta()), progressToken: 1, 'acme/tenant': 'a' };
  await makeRealCall(session, { name: 'find_user', arguments: { id }, _meta });
  const prefetch = await server.receive(({ method }) => method === 'tools/call');
  server.unread.length = 0;
  const matchingParams = { name: 'get_user', arguments: { id }, _meta: { ..._meta, progressToken: 2 } };
  return { ...session, prefetch, matchingParams };
}

async function completePrefetch(...args: Parameters<typeof startPrefetch>) {
  const session = await startPrefetch(...args);
  session.server.send({ id: session.prefetch.id, result: createTextResult('prefetched') });
  await flushMessages(session);
  return session;
}

describe.concurrent('a prefetch', () => {
  test("copies the client's _meta without the progress token, and is served once, byte for byte", async (context) => {
    const session = await startPrefetch(context, 'stateless');
    const { client, server, prefetch, matchingParams } = session;
    context
      .expect(prefetch.params)
      .toEqual({ ...matchingParams, _meta: { ...createStatelessMeta(), 'acme/tenant': 'a' } });
    const formatResponse = (id: string) =>
      `{"result": {"content":[],"structuredContent":{"n":9007199254740993,"f":1.0}},"acme":1,"id":${id},"jsonrpc":"2.0"}`;
    server.send(formatResponse(JSON.stringify(prefetch.id)));
    await flushMessages(session);
    context.expect(client.unread).toEqual([]);
    client.send(
      `{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":${JSON.stringify(matchingParams)}}`,
    );
    context.expect((await client.receive()).line).toBe(formatResponse('9007199254740993'));
    context.expect((await makeRealCall(session, matchingParams)).params).toEqual(matchingParams);
  });

  test('is joined while it runs', async (context) => {
    const session = await startPrefetch(context);
    const response = session.client.request('tools/call', session.matchingParams);
    await flushMessages(session);
    session.server.send({ id: session.prefetch.id, result: createTextResult('prefetched') });
    context.expect((await response).result).toEqual(createTextResult('prefetched'));
    context.expect(session.server.unread).toEqual([]);
  });

  test('of 2^53 is not served for 2^53 + 1', async (context) => {
    const { client, server, matchingParams } = await completePrefetch(context, 'session', 2 ** 53);
    const line = JSON.stringify({ jsonrpc: '2.0', id: 99, method: 'tools/call', params: matchingParams }).replace(
      '992',
      '993',
    );
    client.send(line);
    context.expect((await server.receive()).line).toBe(line);
  });

  test.for<[string, JsonObject]>([
    ['other capabilities', { _meta: { ...createStatelessMeta({ roots: {} }), 'acme/tenant': 'a' } }],
    ['other unknown _meta', { _meta: { ...createStatelessMeta(), 'acme/tenant': 'b' } }],
    ['an additional null argument', { arguments: { id: 'ann', fields: null } }],
    ['a request for a task', { task: {} }],
    ['input responses', { inputResponses: {}, requestState: 's' }],
  ])('is not served to a call with %s', async ([, difference], context) => {
    const session = await completePrefetch(context, 'stateless');
    const params = { ...session.matchingParams, ...difference };
    context.expect((await makeRealCall(session, params)).params).toEqual(params);
  });

  test.for([
    ['server', 'notifications/tools/list_changed'],
    ['server', 'notifications/resources/updated'],
    ['client', 'notifications/roots/list_changed'],
  ] as const)('is dropped when the %s sends %s', async ([side, method], context) => {
    const session = await completePrefetch(context);
    session[side].send({ method });
    context.expect((await session[side === 'client' ? 'server' : 'client'].receive()).method).toBe(method);
    await makeRealCall(session, session.matchingParams);
  });

  test.for<[string, object]>([
    ['a protocol error', { error: { code: -32603, message: 'Oops' } }],
    ['a tool error', { result: { ...createTextResult('Oops'), isError: true } }],
    ['an input request', { result: { resultType: 'input_required', requestState: 's' } }],
  ])('that ends in %s is not served to a joined call', async ([, outcome], context) => {
    const session = await startPrefetch(context, 'stateless');
    const response = session.client.request('tools/call', session.matchingParams);
    await flushMessages(session);
    session.server.send({ id: session.prefetch.id, ...outcome });
    await respondToNext(session.server, createTextResult('real'));
    context.expect((await response).result).toEqual(createTextResult('real'));
  });

  test.for<[ProtocolKind, object, string]>([
    ['stateless', { resultType: 'task', taskId: 't', status: 'working' }, 'notifications/tasks'],
    ['session', { task: { taskId: 't', status: 'working' } }, 'notifications/tasks/status'],
  ])(
    'that returns a task in the %s protocol cancels the task, and is not served',
    async ([protocol, result, method], context) => {
      const session = await startPrefetch(context, protocol);
      const { client, server, prefetch, matchingParams } = session;
      const response = client.request('tools/call', matchingParams);
      await flushMessages(session);
      server.send({ id: prefetch.id, result });
      const cancel = await respondToNext(server);
      context
        .expect([cancel.method, cancel.params])
        .toEqual(['tasks/cancel', { taskId: 't', _meta: prefetch.params._meta }]);

      const call = await server.receive();
      server.send({ method, params: { taskId: 't', status: 'cancelled' } });
      server.send({ ...elicitation, params: { _meta: { 'io.modelcontextprotocol/related-task': { taskId: 't' } } } });
      context.expect(await server.receive()).toMatchObject({ id: 'ask', error: {} });
      server.send({ method, params: { taskId: 'other', status: 'working' } });
      server.send({ id: call.id, result });
      context.expect((await response).result).toEqual(result);
      await flushMessages(session);
      context.expect([client.unread.map(({ params }) => params.taskId), server.unread]).toEqual([['other'], []]);
    },
  );

  test('that returns a task after its cancellation cancels that task', async (context) => {
    const { server, prefetch } = await startPrefetch(context, 'stateless');
    server.send({ method: 'notifications/resources/updated' });
    context.expect((await server.receive()).params).toEqual({ requestId: prefetch.id });
    server.send({ id: prefetch.id, result: { resultType: 'task', taskId: 't' } });
    context.expect(await server.receive()).toMatchObject({ method: 'tasks/cancel', params: { taskId: 't' } });
  });

  test('that elicits input is cancelled without a prompt, and its tool is suspended', async (context) => {
    const session = await startPrefetch(context);
    const { client, server, prefetch, matchingParams } = session;
    server.send(elicitation);
    context.expect(await server.receive()).toMatchObject({ params: { requestId: prefetch.id } });
    context.expect(await server.receive()).toMatchObject({ id: 'ask', error: {} });
    await makeRealCall(session, { ...matchingParams, name: 'find_user', arguments: { id: 'bob' } });
    await flushMessages(session);
    context.expect([...client.unread, ...server.unread]).toEqual([]);

    const response = client.request('tools/call', matchingParams);
    const { id } = await server.receive();
    server.send(elicitation);
    context.expect(await client.receive()).toMatchObject(elicitation);
    server.send({ id, result: createTextResult('real') });
    await response;
  });

  test('is cancelled by a write, and the joined read is sent before the write', async (context) => {
    const session = await startPrefetch(context);
    const { client, server, prefetch, matchingParams } = session;
    client.send({ id: 'read', method: 'tools/call', params: matchingParams });
    client.send({ id: 'write', method: 'tools/call', params: { ...matchingParams, name: 'set_user' } });
    await flushMessages(session);
    context
      .expect(server.unread.map(({ id, params }) => id ?? params.requestId))
      .toEqual([prefetch.id, 'read', 'write']);
    server.send({ id: prefetch.id, result: createTextResult('late') });
    await flushMessages(session);
    context.expect(client.unread).toEqual([]);
  });

  test('is cancelled together with the joined call', async (context) => {
    const { client, server, prefetch, matchingParams } = await startPrefetch(context);
    client.send({ id: 'read', method: 'tools/call', params: matchingParams });
    client.send({ method: 'notifications/cancelled', params: { requestId: 'read' } });
    context.expect((await server.receive()).params).toEqual({ requestId: prefetch.id });
  });

  test('is not sent for a tool that is no longer read-only', async (context) => {
    const session = await completePrefetch(context);
    const { client, server, matchingParams } = session;
    server.send({ method: 'notifications/tools/list_changed' });
    await client.receive();
    await makeRealCall(session, { ...matchingParams, name: 'find_user', arguments: { id: 'bob' } });
    const updatedTools = tools.map((tool) => (tool.name === 'get_user' ? { ...tool, annotations: {} } : tool));
    context.expect((await respondToNext(server, { tools: updatedTools })).method).toBe('tools/list');
    await flushMessages(session);
    await flushMessages(session);
    context.expect([...client.unread, ...server.unread]).toEqual([]);
  });
});
