// A small issue tracker that implements session-based and stateless MCP, independent of the transport.
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { JsonObject } from '../../src/engine/operation.ts';

export interface MockOptions {
  /** `session` rejects `server/discover`, and `stateless` rejects `initialize`. The default accepts both. */
  protocol?: 'session' | 'stateless';
  /** The duration of every tool call. */
  latencyMs?: number;
  /** How many items `list_items` returns. The default is 3. */
  itemCount?: number;
  /** Handles one tool call at a time. */
  serial?: boolean;
  /** Over HTTP, responses are sent as event streams. */
  sse?: boolean;
  /** Additional tools, read-only by default, which return `result` or else their arguments. */
  tools?: { name: string; readOnly?: boolean; params?: string[]; result?: JsonObject }[];
  /** Error texts, by the `id` argument of the call that fails. */
  errors?: Record<string, string>;
  /** A call with this `id` first sends an elicitation. In a session, that requires stdio. */
  elicitationItemId?: string;
  /** A call with this `id` returns a task that never completes. */
  taskItemId?: string;
  /** Computes every result, for an in-process server. The built-in tools are then not listed. */
  getResult?(tool: string, args: JsonObject): object;
}

export interface LoggedCall {
  tool: string;
  args: JsonObject;
  id: string | number;
  meta?: JsonObject;
}

export interface MockRequest {
  id?: string | number;
  method?: string;
  params?: {
    name?: string;
    arguments?: JsonObject;
    protocolVersion?: string;
    _meta?: JsonObject;
    inputResponses?: object;
    taskId?: string;
  };
}

/** Returns the response, or undefined for a notification. */
export type MockHandler = (request: MockRequest) => Promise<object | undefined>;

export const elicitationRequest = {
  method: 'elicitation/create',
  params: { message: 'Are you sure?', requestedSchema: { type: 'object', properties: {} } },
};

const tasksExtension = 'io.modelcontextprotocol/tasks';
const createdAt = '2026-07-28T00:00:00Z';
const task = {
  taskId: 'task-1',
  status: 'working',
  createdAt,
  lastUpdatedAt: createdAt,
  ttlMs: null,
  pollIntervalMs: 100,
};

const builtInTools = [
  { name: 'list_items', params: ['query'] },
  { name: 'get_item', params: ['id'] },
  { name: 'update_item', params: ['id', 'title'], readOnly: false },
  { name: 'get_blob', params: ['bytes'] },
];

export function createMock(options: MockOptions, logPath?: string, elicit?: () => Promise<void>): MockHandler {
  const { protocol, latencyMs = 0, itemCount = 3, serial: isSerial = false } = options;
  const tools: NonNullable<MockOptions['tools']> = [
    ...(options.getResult ? [] : builtInTools),
    ...(options.tools ?? []),
  ];
  const serverDescription = {
    capabilities: { tools: { listChanged: true } },
    serverInfo: { name: 'mock', version: '1.0.0' },
  };
  const titles = new Map<unknown, unknown>();
  let lastItemNumber = 100;
  let revision = 0;
  let queue: Promise<unknown> = Promise.resolve();

  function getBuiltInResult(name: string | undefined, args: JsonObject): object {
    const createJsonResult = (value: unknown) => ({ content: [{ type: 'text', text: JSON.stringify(value) }] });
    const error = options.errors?.[String(args.id)];
    if (error) return { content: [{ type: 'text', text: error }], isError: true };
    switch (name) {
      case 'list_items':
        return createJsonResult({
          items: Array.from({ length: itemCount }, () => ({ id: `item-${++lastItemNumber}` })),
        });
      case 'get_item':
        return createJsonResult({ id: args.id, title: titles.get(args.id) ?? `About ${args.id}`, revision });
      case 'update_item':
        titles.set(args.id, args.title);
        return createJsonResult({ id: args.id, revision: ++revision });
      case 'get_blob':
        return { content: [{ type: 'text', text: ''.padEnd(Number(args.bytes), String(args.fill ?? 'x')) }] };
      default: {
        const tool = tools.find((tool) => tool.name === name);
        return tool
          ? (tool.result ?? createJsonResult(args))
          : { ...createJsonResult(`There is no tool ${name}`), isError: true };
      }
    }
  }

  async function callTool(id: string | number, params: MockRequest['params']): Promise<object> {
    const args = params?.arguments ?? {};
    if (logPath) appendFileSync(logPath, `${JSON.stringify({ tool: params?.name, args, id, meta: params?._meta })}\n`);
    const computeResult = async () => {
      // The result is computed before the delay, so a read that overlaps a write is observably stale.
      const result = (options.getResult ?? getBuiltInResult)(params?.name ?? '', args);
      if (args.id !== undefined && args.id === options.elicitationItemId && !params?.inputResponses) {
        if (isStateless(params))
          return { resultType: 'input_required', inputRequests: { question: elicitationRequest } };
        await elicit?.();
      }
      if (args.id !== undefined && args.id === options.taskItemId) return { ...task, resultType: 'task' };
      if (latencyMs > 0) await sleep(latencyMs);
      return result;
    };
    const result = isSerial ? queue.then(computeResult) : computeResult();
    queue = result;
    return result;
  }

  return async ({ id, method, params }) => {
    if (id === undefined || method === undefined) return undefined;
    const isStatelessRequest = isStateless(params);
    const cacheFields = isStatelessRequest && { ttlMs: 0, cacheScope: 'private' };
    const createResponse = (result: object) => ({
      jsonrpc: '2.0',
      id,
      result: isStatelessRequest ? { resultType: 'complete', ...result } : result,
    });
    if (method === 'initialize' && protocol !== 'stateless') {
      return createResponse({ protocolVersion: params?.protocolVersion, ...serverDescription });
    }
    if (method === 'server/discover' && protocol !== 'session') {
      const _meta = { 'io.modelcontextprotocol/serverInfo': serverDescription.serverInfo };
      const extensions = options.taskItemId && { [tasksExtension]: {} };
      return createResponse({
        supportedVersions: ['2026-07-28'],
        capabilities: { tools: {}, extensions },
        _meta,
        ...cacheFields,
      });
    }
    if (method === 'ping') return createResponse({});
    if (method === 'tools/list') return createResponse({ tools: tools.map(toToolDefinition), ...cacheFields });
    if (method === 'tools/call') return createResponse(await callTool(id, params));
    if (method === 'tasks/get' || method === 'tasks/cancel') {
      if (logPath)
        appendFileSync(logPath, `${JSON.stringify({ tool: method, args: { taskId: params?.taskId }, id })}\n`);
      return createResponse(method === 'tasks/get' ? task : {});
    }
    return { jsonrpc: '2.0', id, error: { code: -32601, message: 'Method not found' } };
  };
}

function isStateless(params: MockRequest['params']): boolean {
  return params?._meta?.['io.modelcontextprotocol/protocolVersion'] !== undefined;
}

function toToolDefinition({ name, params = [], readOnly = true }: NonNullable<MockOptions['tools']>[number]): object {
  const properties = Object.fromEntries(params.map((key) => [key, { type: key === 'bytes' ? 'integer' : 'string' }]));
  return {
    name,
    description: name.replaceAll('_', ' '),
    inputSchema: { type: 'object', properties },
    annotations: { readOnlyHint: readOnly },
  };
}
