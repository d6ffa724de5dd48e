import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { buffer, json, text } from 'node:stream/consumers';
import { brotliCompressSync, createGzip, deflateSync, gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import {
  createScriptEvents,
  createToolUseEvents,
  eventStreamHeaders,
  formatSse,
  messagesRequest,
  sendPost,
  startObservedRelay,
} from './harness.ts';

const responseEnded = { type: 'response-ended', thread: '' };
const prompt = { type: 'prompt', text: 'fix the cart' };
const partialCallSignal = { type: 'partial-call', thread: '', id: 't1', call: { kind: 'shell', line: 'npm test' } };
const toolCallEvents = formatSse(...createToolUseEvents('t1', 'Bash', '{"command": "npm ', 'test", "descr'));

function listEndToEndHeaders({ rawHeaders }: IncomingMessage): string[] {
  const lines = rawHeaders.flatMap((name, index) => (index % 2 ? [] : `${name}: ${rawHeaders[index + 1]}`));
  return lines.filter((line) => !/^(connection|keep-alive):/i.test(line));
}

describe('over HTTP', () => {
  test('both ends see the same path, status, headers and bytes as without the relay', async (context) => {
    const [requestBody, responseBody] = [randomBytes(3 * 2 ** 20), randomBytes(3 * 2 ** 20)];
    const receivedRequests: object[] = [];
    const handler = async (request: IncomingMessage, response: ServerResponse) => {
      receivedRequests.push({
        url: request.url,
        headers: listEndToEndHeaders(request),
        same: requestBody.equals(await buffer(request)),
      });
      response.sendDate = false;
      response
        .writeHead(429, 'Slow Down', ['Set-Cookie', 'a=1', 'X-Note', 'café', 'Set-Cookie', 'b=2'])
        .end(responseBody);
    };
    const { url, upstream } = await startObservedRelay(context, handler, '/key-1/v1');
    const headers = { Authorization: 'Bearer dummy', 'anthropic-BETA': ['a', 'b'], 'X-Name': 'Zoë' };
    const receivedResponses: object[] = [];
    for (const base of [upstream, url]) {
      const clientResponse = await sendPost(`${base}/messages?beta=true&q=%2F`, requestBody, { headers });
      const status = `${clientResponse.statusCode} ${clientResponse.statusMessage}`;
      receivedResponses.push({
        status,
        headers: listEndToEndHeaders(clientResponse),
        same: responseBody.equals(await buffer(clientResponse)),
      });
    }
    expect(receivedResponses).toEqual([
      { status: '429 Slow Down', headers: expect.any(Array), same: true },
      receivedResponses[0],
    ]);
    expect(receivedRequests).toEqual([expect.objectContaining({ same: true }), receivedRequests[0]]);
    expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\w{24}\/v1$/);
  });

  test('headers and events arrive while the model is streaming, and an interrupt reaches the model', async (context) => {
    const { url, server, signals, errors } = await startObservedRelay(context);
    const pendingResponse = sendPost(`${url}/v1/messages`, messagesRequest);
    const [, response] = await once(server, 'request');
    response.writeHead(200, eventStreamHeaders).flushHeaders();
    const clientResponse = await pendingResponse;
    response.write(toolCallEvents);
    expect(String(await once(clientResponse, 'data'))).toBe(toolCallEvents);
    await expect.poll(() => signals).toEqual([responseEnded, prompt, partialCallSignal]);
    clientResponse.destroy();
    await once(response, 'close');
    await expect.poll(() => signals.slice(3)).toEqual([responseEnded]);
    expect(errors).toEqual([]);
  });

  test('nothing is sent twice: not after a reset, a redirect or a broken stream', async (context) => {
    const paths: unknown[] = [];
    const { url } = await startObservedRelay(context, ({ url: path, socket }, response) => {
      paths.push(path);
      if (path === '/moved') response.writeHead(307, { location: '/elsewhere' }).end();
      else if (path === '/reset') socket.destroy();
      else response.writeHead(200, eventStreamHeaders).write(toolCallEvents, () => socket.destroy());
    });
    expect((await sendPost(`${url}/moved`, messagesRequest)).resume().headers.location).toBe('/elsewhere');
    const reset = await sendPost(`${url}/reset`, messagesRequest);
    expect([reset.statusCode, await json(reset)]).toMatchObject([
      502,
      { error: { message: expect.stringMatching(/no response from/) } },
    ]);
    await expect(sendPost(`${url}/broken`, messagesRequest).then(text)).rejects.toThrow();
    expect((await sendPost(`${new URL(url).origin}/moved`, messagesRequest)).resume().statusCode).toBe(404);
    expect(paths).toEqual(['/moved', '/reset', '/broken']);
  });

  test.for([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ] as const)('%s bodies are forwarded compressed, and are decoded', async ([encoding, compress], context) => {
    const headers = { 'content-encoding': encoding };
    const compressed = compress(toolCallEvents + formatSse({ type: 'message_stop' }));
    const { url, signals } = await startObservedRelay(context, (_, response) =>
      response.writeHead(200, headers).end(compressed),
    );
    const clientResponse = await sendPost(`${url}/v1/messages`, compress(JSON.stringify(messagesRequest)), { headers });
    expect(await buffer(clientResponse)).toEqual(compressed);
    await expect.poll(() => signals).toEqual([responseEnded, prompt, partialCallSignal]);
  });

  test('a Zstandard request is decoded', async (context) => {
    const compressed = Buffer.from(
      'KLUv/QRYRQIAMsQOFaClGgOohULyl/LOZsJJ/H/l4+z/mq+8xypzBA4rGhImb+KmnscKF0uqlgUSPcq7TUaAyV1AXkl1dwEDAGopB9ZQhekEDt1WYA==',
      'base64',
    );
    const { url, signals } = await startObservedRelay(context, (request, response) => request.pipe(response));
    const clientResponse = await sendPost(`${url}/responses`, compressed, { headers: { 'content-encoding': 'zstd' } });
    expect(await buffer(clientResponse)).toEqual(compressed);
    await expect
      .poll(() => signals[1])
      .toEqual({ type: 'prompt', text: `fix ${Array(5).fill('the cart').join(', ')}` });
  });

  test('an interrupt within a compressed stream is not an error', async (context) => {
    const { url, signals, errors } = await startObservedRelay(context, (_, response) => {
      const gzip = createGzip();
      gzip.pipe(response.writeHead(200, { ...eventStreamHeaders, 'content-encoding': 'gzip' }));
      gzip.write(toolCallEvents, () => gzip.flush());
    });
    const clientResponse = await sendPost(`${url}/v1/messages`, messagesRequest);
    await expect.poll(() => signals).toContainEqual(partialCallSignal);
    clientResponse.destroy();
    await expect.poll(() => signals.slice(3)).toEqual([responseEnded]);
    expect(errors).toEqual([]);
  });

  test.for([
    ['an unknown encoding', 'lzma', () => Buffer.from('x')],
    ['a corrupt body', 'gzip', () => Buffer.from('not gzip at all')],
    ['a corrupt Zstandard body', 'zstd', () => Buffer.from('not Zstandard at all')],
    ['a body past the limit', 'gzip', () => Buffer.concat(Array(65).fill(gzipSync(Buffer.alloc(2 ** 20))))],
  ] as const)('%s is forwarded, and is reported as an error', async ([, encoding, createBody], context) => {
    const { url, errors } = await startObservedRelay(context, (request, response) => request.pipe(response));
    const body = createBody();
    const clientResponse = await sendPost(`${url}/v1/messages`, body, { headers: { 'content-encoding': encoding } });
    expect(body.equals(await buffer(clientResponse))).toBe(true);
    await expect.poll(() => errors).toHaveLength(1);
  });
});

describe('over WebSocket', () => {
  test.for([true, false])(
    'frames are forwarded in both directions and decoded, with compression %s',
    async (deflate, context) => {
      const { url, server, signals, errors } = await startObservedRelay(context, undefined, '/v1');
      const sockets = new WebSocketServer({ server, perMessageDeflate: deflate && { threshold: 0 } });
      sockets.on('headers', (headers) => headers.push('X-Codex-Turn-State: abc'));
      const clientSocket = new WebSocket(`${url}/responses`, { headers: { Authorization: 'Bearer dummy' } });
      const [[upstreamSocket, request], [clientResponse]] = await Promise.all([
        once(sockets, 'connection'),
        once(clientSocket, 'upgrade'),
      ]);
      expect([request.headers.authorization, clientResponse.headers['x-codex-turn-state']]).toEqual([
        'Bearer dummy',
        'abc',
      ]);
      expect(clientSocket.extensions).toBe(deflate ? 'permessage-deflate' : '');

      const input = [{ role: 'developer', content: 'x'.repeat(200_000) }, ...messagesRequest.messages];
      const createRequest = { previous_response_id: 'r0', client_metadata: { thread_id: 'main' }, input };
      for (const message of [{ ...createRequest, generate: false }, createRequest].map((body) =>
        JSON.stringify(body),
      )) {
        clientSocket.send(message);
        expect(String((await once(upstreamSocket, 'message'))[0])).toBe(message);
      }
      await expect.poll(() => signals).toEqual([{ type: 'response-ended', thread: 'main' }, prompt]);
      for (const event of createScriptEvents('c1', 'await tools.exec_command({cmd: "npm', ' test"})')) {
        upstreamSocket.send(JSON.stringify(event));
        expect(JSON.parse((await once(clientSocket, 'message'))[0])).toEqual(event);
      }
      await expect.poll(() => signals.at(-1)).toEqual({ ...partialCallSignal, id: 'c1', thread: 'main' });
      upstreamSocket.close(4000, 'enough');
      expect((await once(clientSocket, 'close')).map(String)).toEqual(['4000', 'enough']);
      await expect.poll(() => signals.slice(3)).toEqual([{ type: 'response-ended', thread: 'main' }]);
      expect(errors).toEqual([]);
    },
  );

  test('the response to a rejected upgrade is forwarded unchanged', async (context) => {
    const { url } = await startObservedRelay(context, (_, response) =>
      response.writeHead(426, { 'x-reason': 'sse' }).end('no'),
    );
    const [, clientResponse] = await once(new WebSocket(`${url}/responses`), 'unexpected-response');
    expect([clientResponse.statusCode, clientResponse.headers['x-reason'], await text(clientResponse)]).toEqual([
      426,
      'sse',
      'no',
    ]);
  });
});
