import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { createGunzip, createZstdDecompress } from 'node:zlib';
import { readLines } from '../platform/lines.ts';
import { isTooDeep, parseJson } from '../util/json.ts';
import type { TraceEvent, TraceSession } from './trace-format.ts';

/** A trace holds a whole session on one line. */
const maxLineBytes = 128 * 2 ** 20;

/**
 * Yields the parsed lines of a JSON Lines file, which is decompressed if `path` ends in `.gz` or `.zst`. Yields
 * undefined for a line that is not JSON or exceeds `maxLineBytes`. `onRead` receives the count of bytes read from disk.
 */
export async function* readJsonLines(path: string, onRead: (bytes: number) => void): AsyncGenerator<unknown> {
  const decoder = new TextDecoder();
  for await (const line of readLines(readChunks(path, onRead), maxLineBytes)) {
    const text = Buffer.isBuffer(line) ? decoder.decode(line) : undefined;
    if (text?.trim() !== '') yield parseJson(text);
  }
}

function readChunks(path: string, onRead: (bytes: number) => void): AsyncIterable<Buffer> {
  async function* readRawChunks() {
    for await (const chunk of createReadStream(path)) {
      onRead(chunk.length);
      yield chunk;
    }
  }
  if (path.endsWith('.gz')) return pipeline(readRawChunks, createGunzip({ chunkSize: 2 ** 16 }), () => {});
  return path.endsWith('.zst')
    ? pipeline(readRawChunks, createZstdDecompress({ chunkSize: 2 ** 16 }), () => {})
    : readRawChunks();
}

/** Yields the sessions of a trace file, and skips other lines. */
export async function* readTraceFile(path: string): AsyncGenerator<TraceSession> {
  for await (const row of readJsonLines(path, () => {})) if (isTraceSession(row)) yield row;
}

export function isTraceSession(row: unknown): row is TraceSession {
  const { id, workspace, events, readOnly } = (row ?? {}) as TraceSession;
  const hasEvents = typeof id === 'string' && Array.isArray(events) && events.every(isEvent);
  return hasEvents && typeof (workspace ?? '') === 'string' && Object.values(readOnly ?? {}).every(Array.isArray);
}

function isEvent(event: TraceEvent): boolean {
  if (!event || !isValidTime(event.at)) return false;
  return event.type === 'prompt' || (event.type === 'call' && isValidTime(event.ms) && !isTooDeep(event.args));
}

function isValidTime(value: number | null): boolean {
  return Number.isFinite(value ?? 0);
}
