import { closeSync, fstatSync, openSync, readSync, rmSync, writeSync } from 'node:fs';
import { dirname } from 'node:path';
import { createPrivateDirectory } from '../platform/files.ts';
import type { ClearGeneration } from '../store/markers.ts';

const newlineByte = 0x0a;
const recordPrefix = '{"at":';

/** Appends records to a file with mode 0600, each in one write(2), so that concurrent writers cannot interleave. */
export class JsonLinesWriter {
  readonly #fd: number;
  byteCount = 0;

  /** After a clear, the descriptor refers to an unlinked file, so later records are discarded. */
  constructor(path: string, generation: ClearGeneration) {
    createPrivateDirectory(dirname(path));
    this.#fd = openSync(path, 'a', 0o600);
    if (generation.isStale) rmSync(path, { force: true });
  }

  append(record: object): void {
    this.byteCount += writeSync(this.#fd, `${JSON.stringify(record)}\n`);
  }

  close(): void {
    closeSync(this.#fd);
  }
}

export function readByteRange(path: string, start: number, end = Number.POSITIVE_INFINITY): Buffer {
  const fd = openSync(path, 'r');
  try {
    const bytes = Buffer.allocUnsafe(Math.max(0, Math.min(end, fstatSync(fd).size) - start));
    return bytes.subarray(0, readSync(fd, bytes, 0, bytes.length, start));
  } finally {
    closeSync(fd);
  }
}

/** Parses the complete lines of `bytes`. `byteCount` is their total length. */
export function parseJsonLines<T>(bytes: Buffer, isRecord: (value: Partial<T>) => boolean) {
  const byteCount = bytes.lastIndexOf(newlineByte) + 1;
  const records: T[] = [];
  const tryParseRecord = (text: string) => {
    try {
      const value = JSON.parse(text);
      return isRecord(value) && records.push(value) > 0;
    } catch {
      return false;
    }
  };
  let corruptCount = 0;
  for (const line of bytes.toString('utf8', 0, byteCount).split('\n')) {
    if (!line || tryParseRecord(line)) continue;
    corruptCount++;
    // A truncated record has no newline, so the next record is on the same line.
    tryParseRecord(line.slice(line.lastIndexOf(recordPrefix)));
  }
  return { records, corruptCount, byteCount };
}
