import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { WebSocketServer } from 'ws';
import type { StreamChunks } from './agent.ts';
import type { Scope } from './files.ts';
import { listenForTest } from './loopback.ts';
import type { ModelServer } from './session.ts';

export type ResponsesTransport = 'websocket' | 'sse';

export interface ResponsesRequest {
  input: { call_id?: string; output?: string | { text?: string }[] }[];
  /** False when Codex only warms up a WebSocket. */
  generate?: boolean;
  client_metadata: { thread_id: string; 'x-codex-turn-metadata'?: string };
}

/** Serves the Responses API on loopback. `createOutput` returns the output items; `onInputStreamed` delays a call's end. */
export async function serveResponses(
  scope: Scope,
  transport: ResponsesTransport,
  createOutput: (request: ResponsesRequest) => Promise<object[]>,
  onInputStreamed?: (input: string) => Promise<void>,
  streamChunks: StreamChunks = (input) => [input],
): Promise<ModelServer> {
  let requestCount = 0;
  let responseCount = 0;

  async function streamResponse(request: ResponsesRequest, sendEvent: (event: string) => void): Promise<void> {
    const response = { id: `resp_${++responseCount}` };
    sendEvent(JSON.stringify({ type: 'response.created', response }));
    if (request.generate !== false) {
      requestCount++;
      for (const [index, item] of (await createOutput(request)).entries()) {
        const input = await streamInput(item, streamChunks, (event) =>
          sendEvent(JSON.stringify({ ...event, output_index: index })),
        );
        if (input !== undefined) await onInputStreamed?.(input);
        sendEvent(JSON.stringify({ type: 'response.output_item.done', item }));
      }
    }
    sendEvent(JSON.stringify({ type: 'response.completed', response }));
  }

  const server = createServer(async (request, response) => {
    if (request.method !== 'POST' || request.url !== '/v1/responses') {
      // 426 moves Codex from WebSocket to SSE without a retry.
      return void response.writeHead(request.headers.upgrade ? 426 : 404).end();
    }
    const body = JSON.parse(await text(request));
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    await streamResponse(body, (event) => response.write(`data: ${event}\n\n`));
    response.end();
  });
  if (transport === 'websocket') {
    const sockets = new WebSocketServer({ server, perMessageDeflate: true }).on('connection', (socket) => {
      socket.on('message', (data) => streamResponse(JSON.parse(String(data)), (event) => socket.send(event)));
    });
    scope.onTestFinished(() => {
      for (const socket of sockets.clients) socket.terminate();
    });
  }
  return {
    url: await listenForTest(scope, server),
    get requestCount() {
      return requestCount;
    },
  };
}

/** Sends the events that precede a call's `done` event, and returns the call's input. */
async function streamInput(
  item: { input?: string; arguments?: string },
  streamChunks: StreamChunks,
  sendEvent: (event: object) => void,
): Promise<string | undefined> {
  const input = item.input ?? item.arguments;
  if (input === undefined) return undefined;
  const [field, kind] =
    'input' in item ? ['input', 'custom_tool_call_input'] : ['arguments', 'function_call_arguments'];
  sendEvent({ type: 'response.output_item.added', item: { ...item, [field]: '' } });
  for await (const delta of streamChunks(input)) sendEvent({ type: `response.${kind}.delta`, delta });
  return input;
}
