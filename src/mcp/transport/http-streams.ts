import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { finished } from 'node:stream/promises';
import { createParser } from 'eventsource-parser';
import { getBackpressure, writeMessage } from '../jsonrpc/framing.ts';
import { type Message, maxMessageBytes, messageTooLargeText } from '../jsonrpc/message.ts';

/** Clients time out a response that sends no data for minutes. */
const keepAliveIntervalMs = 15_000;

/** The position from which an interrupted event stream resumes. */
export interface StreamPosition {
  lastEventId?: string;
  retryMs?: number;
}

export class MessageTooLargeError extends Error {
  override message = messageTooLargeText;
}

export function isEventStream(response: IncomingMessage): boolean {
  return /^text\/event-stream/i.test(response.headers['content-type'] ?? '');
}

/** Rejects as soon as the body exceeds `maxBytes`, and discards the remainder. */
export function readBody(input: IncomingMessage, maxBytes = maxMessageBytes): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let byteCount = 0;
    input.on('data', (chunk: Buffer) => {
      byteCount += chunk.length;
      if (byteCount <= maxBytes) return void chunks.push(chunk);
      chunks.length = 0;
      reject(new MessageTooLargeError());
    });
    input.on('end', () => resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)));
    input.on('error', reject);
  });
}

/** Calls `onData` for each message event, and updates `position`. */
export function readEvents(
  input: IncomingMessage,
  position: StreamPosition,
  onData: (data: Buffer) => void,
): Promise<void> {
  const parser = createParser({
    maxBufferSize: maxMessageBytes,
    onEvent({ id, event = 'message', data }) {
      position.lastEventId = id ?? position.lastEventId;
      if (data && event === 'message') onData(Buffer.from(data, 'latin1'));
    },
    onRetry(retryMs) {
      position.retryMs = retryMs;
    },
    onError({ type }) {
      if (type === 'max-buffer-size-exceeded') input.destroy(new MessageTooLargeError());
    },
  });
  // Latin-1 maps each byte to one character, which preserves the bytes.
  input.setEncoding('latin1').on('data', (text: string) => input.errored || parser.feed(text));
  return finished(input);
}

/** One HTTP response to a client: plain JSON if the first message is the response, and otherwise an event stream. */
export class ResponseStream {
  readonly #response: ServerResponse;

  /** `onClosed` is called when either side closes the response. */
  constructor(response: ServerResponse, onClosed: () => void) {
    this.#response = response;
    const keepAliveTimer = setInterval(
      () => response.writableEnded || this.openEventStream().write(':\n\n'),
      keepAliveIntervalMs,
    );
    response.on('close', () => {
      clearInterval(keepAliveTimer);
      onClosed();
    });
  }

  get backpressure(): Promise<void> | undefined {
    return getBackpressure(this.#response);
  }

  openEventStream(): ServerResponse {
    if (!this.#response.headersSent) {
      this.#response
        .writeHead(200, { 'content-type': 'text/event-stream', 'cache-control': 'no-cache', 'x-accel-buffering': 'no' })
        .flushHeaders();
    }
    return this.#response;
  }

  send(message: Message): void {
    const response = this.openEventStream();
    response.write('event: message\ndata: ');
    writeMessage(response, message);
    response.write('\n');
  }

  end(rpcResponse?: Message, status?: number): void {
    if (rpcResponse && !this.#response.headersSent)
      return void writeJsonResponse(this.#response, status ?? 200, rpcResponse);
    if (rpcResponse) this.send(rpcResponse);
    this.#response.end();
  }
}

export function writeJsonResponse(response: ServerResponse, status: number, { bytes, headers }: Message): void {
  const responseHeaders: OutgoingHttpHeaders = { 'content-type': 'application/json', 'content-length': bytes.length };
  for (const name of ['www-authenticate', 'retry-after']) if (headers?.[name]) responseHeaders[name] = headers[name];
  response.writeHead(status, responseHeaders).end(bytes);
}
