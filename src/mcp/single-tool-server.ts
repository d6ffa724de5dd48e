import type { Readable, Writable } from 'node:stream';
import manifest from '../../package.json' with { type: 'json' };
import { getErrorMessage } from '../util/errors.ts';
import { type JsonObject, toObject } from '../util/json.ts';
import { readMessages, writeMessage } from './jsonrpc/framing.ts';
import { parseBytes } from './jsonrpc/json-bytes.ts';
import {
  createErrorResponse,
  createNotification,
  createResultResponse,
  errorCodes,
  findCancelledId,
  isRequest,
  type RequestId,
  type RpcRequest,
  type RpcResponse,
} from './jsonrpc/message.ts';

/** The protocol versions that use `initialize`, newest first. A newer client falls back to them. */
const protocolVersions = ['2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05'];
const progressIntervalMs = 5000;

export interface SingleTool {
  tool: { name: string; inputSchema: object; description?: string; annotations?: object };
  experimental?: object;
  /** Returns the `tools/call` result. `signal` aborts if the client cancels the call. */
  call(args: JsonObject, meta: JsonObject, signal: AbortSignal): Promise<object>;
}

/** A minimal MCP server with one tool. The returned function cancels the open calls, and waits for them. */
export function serveSingleTool(input: Readable, output: Writable, singleTool: SingleTool): () => Promise<unknown> {
  const openRequests = new Map<RequestId, { controller: AbortController; done: Promise<unknown> }>();

  async function callTool(params: JsonObject, signal: AbortSignal): Promise<object> {
    const meta = toObject(params._meta);
    const { progressToken } = meta;
    let progress = 0;
    // Clients time out a call that reports no progress.
    using _progressTimer = setInterval(() => {
      if (progressToken === undefined) return;
      writeMessage(output, createNotification('notifications/progress', { progressToken, progress: ++progress }));
    }, progressIntervalMs);
    try {
      return await singleTool.call(toObject(params.arguments), meta, signal);
    } catch (error) {
      return { content: [{ type: 'text', text: getErrorMessage(error) }], isError: true };
    }
  }

  async function handleRequest({ id, method, fields }: RpcRequest, signal: AbortSignal): Promise<RpcResponse> {
    const params = toObject(parseBytes(fields.get('params')));
    switch (method) {
      case 'initialize':
        return createResultResponse(id, {
          protocolVersion:
            protocolVersions.find((version) => version === params.protocolVersion) ?? protocolVersions[0],
          capabilities: { tools: {}, experimental: singleTool.experimental },
          serverInfo: { name: manifest.name, version: manifest.version },
        });
      case 'ping':
        return createResultResponse(id, {});
      case 'tools/list':
        return createResultResponse(id, { tools: [singleTool.tool] });
      case 'tools/call':
        if (params.name === singleTool.tool.name) return createResultResponse(id, await callTool(params, signal));
        return createErrorResponse(id, `The only tool is ${singleTool.tool.name}`, errorCodes.invalidParams);
      default:
        return createErrorResponse(id, 'Method not found', errorCodes.methodNotFound);
    }
  }

  readMessages(input, {
    sendResponse: (response) => writeMessage(output, response),
    onMessage(message) {
      if (!isRequest(message)) return openRequests.get(findCancelledId(message) ?? '')?.controller.abort();
      const controller = new AbortController();
      const done = handleRequest(message, controller.signal).then((response) => {
        openRequests.delete(message.id);
        if (!controller.signal.aborted) writeMessage(output, response);
      });
      openRequests.set(message.id, { controller, done });
    },
  });
  return () => {
    for (const { controller } of openRequests.values()) controller.abort();
    return Promise.all([...openRequests.values()].map(({ done }) => done));
  };
}
