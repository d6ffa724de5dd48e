// Splits a byte stream at line feeds. `node:readline` has no size limit, and also splits at U+2028, which JSON allows.

import type { Readable } from 'node:stream';

export const lineFeed = 0x0a;
const defaultMaxLineBytes = 256 * 2 ** 20;
/** Bytes retained from each end of an oversized line. */
const excerptBytes = 4096;

/** The first and last bytes of a line that exceeds the size limit. */
export interface OversizedLine {
  head: Buffer;
  tail: Buffer;
}

/** A line that lies within one chunk is returned as a view of that chunk, without the line feed. */
export class LineSplitter {
  readonly #maxLineBytes: number;
  #chunks: Buffer[] = [];
  #byteCount = 0;
  #head: Buffer | undefined;

  constructor(maxLineBytes = defaultMaxLineBytes) {
    this.#maxLineBytes = maxLineBytes;
  }

  /** Returns the lines that `chunk` completes. */
  push(chunk: Buffer): (Buffer | OversizedLine)[] {
    const lines = [];
    let start = 0;
    for (let end = chunk.indexOf(lineFeed); end >= 0; end = chunk.indexOf(lineFeed, start)) {
      this.#append(chunk.subarray(start, end));
      lines.push(this.#takeLine());
      start = end + 1;
    }
    if (start < chunk.length) this.#append(chunk.subarray(start));
    return lines;
  }

  /** Returns the last line, if the input did not end with a line feed. */
  flush(): (Buffer | OversizedLine)[] {
    return this.#byteCount > 0 ? [this.#takeLine()] : [];
  }

  #append(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#byteCount += chunk.length;
    if (this.#byteCount <= this.#maxLineBytes) return;
    this.#head ??= Buffer.concat(this.#chunks, Math.min(this.#byteCount, excerptBytes));
    this.#chunks = [Buffer.concat(this.#chunks.slice(-2)).subarray(-excerptBytes)];
  }

  #takeLine(): Buffer | OversizedLine {
    const bytes = this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks);
    const line = this.#head ? { head: this.#head, tail: bytes } : bytes;
    this.#chunks = [];
    this.#byteCount = 0;
    this.#head = undefined;
    return line;
  }
}

/** Calls `onLine` synchronously for each line of `input`. */
export function subscribeToLines(
  input: Readable,
  onLine: (line: Buffer | OversizedLine) => void,
  maxLineBytes?: number,
): void {
  const splitter = new LineSplitter(maxLineBytes);
  input.on('data', (chunk: Buffer) => splitter.push(chunk).forEach(onLine));
  input.on('end', () => splitter.flush().forEach(onLine));
}

export async function* readLines(
  chunks: AsyncIterable<Buffer>,
  maxLineBytes?: number,
): AsyncGenerator<Buffer | OversizedLine> {
  const splitter = new LineSplitter(maxLineBytes);
  for await (const chunk of chunks) yield* splitter.push(chunk);
  yield* splitter.flush();
}

/** Decodes a line that was split with the default limit. Throws if the line is oversized. */
export function decodeLine(line: Buffer | OversizedLine): string {
  if (Buffer.isBuffer(line)) return line.toString();
  throw new RangeError(`Line exceeds the limit of ${defaultMaxLineBytes / 2 ** 20} MiB`);
}
