import { once } from 'node:events';
import { createServer, type IncomingMessage, type RequestListener, type RequestOptions, request } from 'node:http';
import * as claude from '../../../src/clients/claude/tools.ts';
import * as codex from '../../../src/clients/codex/tools.ts';
import type { PartialCall, StreamSignal } from '../../../src/host/stream-signals.ts';
import { TrafficObserver } from '../../../src/integration/model-relay/observer.ts';
import { startRelay } from '../../../src/integration/model-relay/relay.ts';
import { TrafficMirror } from '../../../src/integration/model-relay/traffic-mirror.ts';
import type { Scope } from '../../harness/files.ts';
import { listenForTest } from '../../harness/loopback.ts';

export const eventStreamHeaders = { 'content-type': 'text/event-stream' };
export const messagesRequest = { tools: [{ name: 'Bash' }], messages: [{ role: 'user', content: 'fix the cart' }] };

/** The two clients share no tool name. */
export function parsePartialCalls(tool: string, input: string): PartialCall[] {
  return [claude, codex].flatMap((client) => client.parsePartialCalls(tool, input));
}

/** Starts a relay in this process in front of `handler`, and collects its observer's signals and errors. */
export async function startObservedRelay(scope: Scope, handler?: RequestListener, basePath = '') {
  const server = createServer(handler);
  const upstream = (await listenForTest(scope, server)) + basePath;
  const signals: StreamSignal[] = [];
  const errors: unknown[] = [];
  const observer = new TrafficObserver({
    parsePartialCalls,
    onSignal: (signal) => signals.push(signal),
    onError: (error) => errors.push(error),
  });
  const mirror = new TrafficMirror((events) => {
    for (const event of structuredClone(events)) observer.handleEvent(event);
  });
  const relay = await startRelay(new URL(upstream), mirror);
  scope.onTestFinished(relay.close);
  return { server, upstream, url: relay.url, signals, errors };
}

export async function sendPost(
  url: string,
  body: Buffer | object,
  options: RequestOptions = {},
): Promise<IncomingMessage> {
  const bytes = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
  const [response] = await once(request(url, { method: 'POST', ...options }).end(bytes), 'response');
  return response;
}

export function formatSse(...events: object[]): string {
  return events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join('');
}

/** Returns the events of a Messages tool call whose input so far is `deltas`. */
export function createToolUseEvents(id: string, name: string, ...deltas: string[]): object[] {
  return [
    { type: 'content_block_start', index: 1, content_block: { type: 'tool_use', id, name, input: {} } },
    ...deltas.map((partial_json) => ({ type: 'content_block_delta', index: 1, delta: { partial_json } })),
  ];
}

/** Returns the events of a script in a Responses stream whose input so far is `deltas`. */
export function createScriptEvents(call_id: string, ...deltas: string[]): object[] {
  return [
    { type: 'response.output_item.added', output_index: 0, item: { type: 'custom_tool_call', call_id, name: 'exec' } },
    ...deltas.map((delta) => ({ type: 'response.custom_tool_call_input.delta', output_index: 0, delta })),
  ];
}
