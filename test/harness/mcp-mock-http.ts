import { randomUUID } from 'node:crypto';
import type { RequestListener } from 'node:http';
import { json } from 'node:stream/consumers';
import { createMock, type MockOptions, type MockRequest } from './mcp-mock.ts';

/** The mock's HTTP request handler, for a test that adds its own validation or faults. */
export function createMockListener(
  options: MockOptions = {},
  logPath?: string,
  sessions = new Set<string>(),
): RequestListener {
  const handleRequest = createMock(options, logPath);
  return async (request, response) => {
    if (request.method !== 'POST') return void response.writeHead(405).end();
    const session = request.headers['mcp-session-id'];
    if (session && !sessions.has(String(session))) return void response.writeHead(404).end();
    const message = (await json(request).catch(() => ({}))) as MockRequest;
    const rpcResponse = await handleRequest(message);
    if (!rpcResponse) return void response.writeHead(202).end();
    if (message.method === 'initialize') {
      const id = randomUUID();
      sessions.add(id);
      response.setHeader('mcp-session-id', id);
    }
    response.setHeader('content-type', options.sse ? 'text/event-stream' : 'application/json');
    response.end(
      options.sse ? `event: message\ndata: ${JSON.stringify(rpcResponse)}\n\n` : JSON.stringify(rpcResponse),
    );
  };
}
