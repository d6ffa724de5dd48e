import { expect, test } from 'vitest';
import {
  createErrorResponse,
  createResultResponse,
  errorCodes,
  type RpcResponse,
} from '../../src/mcp/jsonrpc/message.ts';
import { fetchAllTools } from '../../src/mcp/tools.ts';
import { respondToNext, wrapFakeServer } from '../harness/mcp-fake.ts';

const createPage = (name: string, nextCursor?: string | null) =>
  createResultResponse('1', { tools: [{ name }], nextCursor });

test.for<[string, RpcResponse[], (string | undefined)[], string]>([
  ['follows an empty cursor', [createPage('a', ''), createPage('b')], [undefined, ''], 'ab'],
  ['ends at a null cursor', [createPage('a', null)], [undefined], 'a'],
  [
    'follows a repeated cursor that yields new tools',
    [createPage('a', ''), createPage('b', ''), createPage('c')],
    [undefined, '', ''],
    'abc',
  ],
  [
    'ends if an empty cursor restarts the list',
    [createPage('a', '2'), createPage('b', ''), createPage('a', '2')],
    [undefined, '2', ''],
    'ab',
  ],
])('pagination %s', async ([, responses, expectedCursors, expectedNames]) => {
  const cursors: (string | undefined)[] = [];
  const tools = await fetchAllTools(async ({ cursor }) => responses[cursors.push(cursor) - 1] as RpcResponse);
  expect([cursors, tools.map(({ name }) => name).join('')]).toEqual([expectedCursors, expectedNames]);
});

test.for<[string, RpcResponse]>([
  ['-32602', createErrorResponse('1', 'Invalid cursor', errorCodes.invalidParams)],
  ['-32603', createErrorResponse('1', 'Internal error', errorCodes.internal)],
  ['-32600', createErrorResponse('1', 'Invalid request', errorCodes.invalidRequest)],
  ['HTTP 400', { ...createErrorResponse('1', 'Bad Request'), status: 400 }],
])('pagination keeps the listed tools if an empty cursor is rejected with %s', async ([, rejection]) => {
  const tools = await fetchAllTools(async ({ cursor }) => (cursor === '' ? rejection : createPage('a', '')));
  expect(tools).toEqual([{ name: 'a' }]);
});

test('pagination fails if a non-empty cursor is rejected', async () => {
  const rejection = createErrorResponse('1', 'Invalid cursor', errorCodes.invalidParams);
  await expect(fetchAllTools(async ({ cursor }) => (cursor ? rejection : createPage('a', '2')))).rejects.toThrow(
    'Invalid cursor',
  );
});

test('pagination fails after 100 pages', async () => {
  let pageCount = 0;
  await expect(fetchAllTools(async () => createPage('a', String(++pageCount)))).rejects.toThrow('more than 100 pages');
  expect(pageCount).toBe(100);
});

test('wrap fetches the remaining pages if the client stopped at an empty cursor', async (context) => {
  const { client, server } = await wrapFakeServer(context);
  const firstPage = { tools: [{ name: 'a' }], nextCursor: '' };
  await Promise.all([client.initialize(), respondToNext(server)]);
  const [{ result }] = await Promise.all([client.request('tools/list', {}), respondToNext(server, firstPage)]);
  expect(result.nextCursor).toBe('');
  client.send({ id: 'call', method: 'tools/call', params: { name: 'a', arguments: {} } });
  const receiveListRequest = () => server.receive(({ method }) => method === 'tools/list');
  server.send({ id: (await receiveListRequest()).id, result: firstPage });
  expect((await receiveListRequest()).params).toEqual({ cursor: '' });
});
