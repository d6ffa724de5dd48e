// Newline-delimited JSON-RPC framing, and backpressure: a client that stops reading blocks the server.
import type { Readable, Writable } from 'node:stream';
import { lineFeed, type OversizedLine, subscribeToLines } from '../../platform/lines.ts';
import { createOutline } from './json-bytes.ts';
import {
  createErrorResponse,
  isRequest,
  isResponse,
  type Message,
  maxMessageBytes,
  messageTooLargeText,
  parseMessage,
} from './message.ts';

const drainPromises = new WeakMap<Writable, Promise<void>>();

/** Returns undefined if `output` accepts data, and otherwise a promise that resolves when `output` drains. */
export function getBackpressure(output: Writable): Promise<void> | undefined {
  if (!output.writableNeedDrain) return undefined;
  return drainPromises.getOrInsertComputed(
    output,
    () =>
      new Promise<void>((resolve) => {
        const onDrained = () => {
          drainPromises.delete(output.off('drain', onDrained).off('close', onDrained));
          resolve();
        };
        output.on('drain', onDrained).on('close', onDrained);
      }),
  );
}

export function applyBackpressure(input: Readable, getOutputBackpressure: () => Promise<unknown> | undefined): void {
  input.on('data', () => {
    if (getOutputBackpressure()?.then(() => input.resume())) input.pause();
  });
}

export interface MessageHandlers {
  onMessage(message: Message): void;
  /** Sends a response to the peer that wrote the line. */
  sendResponse(response: Message): void;
}

/** A line longer than `maxBytes` is skipped, and the peer that awaits its response receives an error instead. */
export function readMessages(
  input: Readable,
  { onMessage, sendResponse }: MessageHandlers,
  maxBytes = maxMessageBytes,
): void {
  const onLine = (line: Buffer | OversizedLine) => {
    if (Buffer.isBuffer(line)) {
      if (line.some((byte) => byte > 0x20)) onMessage(parseMessage(line));
      return;
    }
    const outline = parseMessage(createOutline(line.head, line.tail));
    if (isRequest(outline)) sendResponse(createErrorResponse(outline.id, messageTooLargeText));
    else if (isResponse(outline)) onMessage(createErrorResponse(outline.id, messageTooLargeText));
    else console.error(`speculate: dropped a notification. ${messageTooLargeText}`);
  };
  subscribeToLines(input, onLine, maxBytes);
}

export function writeMessage(output: Writable, { bytes }: Message): void {
  output.cork();
  // A message received over HTTP may span lines. In JSON, a raw line break can only be white space.
  output.write(bytes.includes(lineFeed) ? bytes.filter((byte) => byte !== lineFeed && byte !== 0x0d) : bytes);
  output.write('\n');
  output.uncork();
}
