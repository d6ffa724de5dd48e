// Time to the first byte of a streamed response from a loopback model that waits 20 ms, alternately direct and through
// the relay with its observer on, on open connections. The added time is the difference of the quantiles.
import { once } from 'node:events';
import { Agent, createServer } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { WebSocket, WebSocketServer } from 'ws';
import { RelayProcess } from '../src/integration/model-relay/relay-process.ts';
import { createTempDirectory, type Scope } from '../test/harness/files.ts';
import { listenForTest } from '../test/harness/loopback.ts';
import {
  createToolUseEvents,
  eventStreamHeaders,
  formatSse,
  messagesRequest,
  sendPost,
} from '../test/integration/model-relay/harness.ts';
import { computeQuantile, type Metric, sampleInterleaved } from './measure.ts';

const thinkMs = 20;
const [warmUpRoundCount, roundCount] = [30, 300];
const event = Buffer.from(
  formatSse(...createToolUseEvents('t1', 'Bash', '{"command": "npm test"}'), { type: 'message_stop' }),
);

export default async function* (scope: Scope): AsyncIterable<Metric> {
  let sent = Buffer.alloc(0);
  let mismatchCount = 0;
  let actualThinkMs = 0;
  /** Records the actual delay, so that the timer's jitter can be subtracted from each sample. */
  const simulateModel = async (received: Buffer) => {
    const start = performance.now();
    if (!received.equals(sent)) mismatchCount++;
    await setTimeout(thinkMs);
    actualThinkMs = performance.now() - start;
    return event;
  };
  const server = createServer(async (request, response) => {
    const chunks = await request.toArray();
    const modelResponse = await simulateModel(Buffer.concat(chunks));
    response.writeHead(200, eventStreamHeaders).end(modelResponse);
  });
  new WebSocketServer({ server, perMessageDeflate: true }).on('connection', (socket) => {
    socket.on('message', async (data: Buffer) => socket.send(await simulateModel(data)));
  });
  const upstream = await listenForTest(scope, server);
  const relay = new RelayProcess(
    { upstream, sessionPath: join(createTempDirectory(scope), 'no-host'), observerProgram: 'claude-observer' },
    {},
  );
  scope.onTestFinished(() => relay.close());
  const launchedAt = performance.now();
  const url = await relay.start();
  yield { name: 'starting the relay and verifying its route', value: performance.now() - launchedAt, unit: 'ms' };

  const agent = new Agent({ keepAlive: true });
  const createHttpSampler = (base: string) => async () => {
    const start = performance.now();
    const modelResponse = await sendPost(`${base}/v1/messages`, sent, { agent });
    await once(modelResponse, 'readable');
    const ms = performance.now() - start - actualThinkMs;
    if (!event.equals(await buffer(modelResponse))) mismatchCount++;
    return ms;
  };
  const createWebSocketSampler = async (base: string) => {
    const socket = new WebSocket(`${base}/v1/responses`);
    scope.onTestFinished(() => socket.terminate());
    await once(socket, 'open');
    return async () => {
      const start = performance.now();
      socket.send(sent);
      const [data] = await once(socket, 'message');
      if (!event.equals(data)) mismatchCount++;
      return performance.now() - start - actualThinkMs;
    };
  };
  const http = { direct: createHttpSampler(upstream), relayed: createHttpSampler(url) };
  const webSocket = { direct: await createWebSocketSampler(upstream), relayed: await createWebSocketSampler(url) };

  // A first request is about 50 KB, and a full context about 1 MB. Over a WebSocket, only new items are sent.
  for (const [name, arms, kilobytes] of [
    ['SSE', http, 50],
    ['SSE', http, 1000],
    ['WebSocket', webSocket, 5],
    ['WebSocket', webSocket, 50],
  ] as const) {
    const history = Array.from({ length: kilobytes }, (_, index) => ({
      role: 'user',
      content: `${index % 10}\n`.repeat(325),
    }));
    sent = Buffer.from(JSON.stringify({ ...messagesRequest, messages: history }));
    await sampleInterleaved(warmUpRoundCount, arms);
    const { direct, relayed } = await sampleInterleaved(roundCount, arms);
    const getAddedMs = (fraction: number) => computeQuantile(relayed, fraction) - computeQuantile(direct, fraction);
    const title = `${name}, ${kilobytes} KB request: added to the first byte`;
    yield { name: `${title}, median`, value: getAddedMs(0.5), unit: 'ms' };
    yield { name: `${title}, p95`, value: getAddedMs(0.95), unit: 'ms', target: 1 };
  }
  if (relay.observationLossReason) throw new Error(`The observer stopped: ${relay.observationLossReason}`);
  yield { name: 'payloads that were not byte-identical', value: mismatchCount, unit: '', target: 0 };
}
