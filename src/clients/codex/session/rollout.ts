import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { BoundedMap } from '../../../util/collections.ts';
import { type CallResult, isStdinWrite, parseItemResult } from '../tools.ts';

/** A resumed thread's file may be huge, and only its end is relevant. */
const maxReadBytes = 8 * 2 ** 20;
const maxCachedResults = 1000;

/** Reads the undocumented file in which Codex records a thread, for the data that hooks omit. */
export class Rollout {
  /** The policy of the latest turn. */
  approvalPolicy: unknown;
  /** The number of times that the model has written to the stdin of a running command. */
  stdinWriteCount = 0;
  /** True once the file has had a tool call in the known format, so that `stdinWriteCount` is reliable. */
  recordsCalls = false;
  readonly #path: string;
  readonly #results = new BoundedMap<string, CallResult>(maxCachedResults);
  #offset = 0;

  constructor(path: string) {
    this.#path = path;
  }

  /** False until a complete line has been read. */
  get hasRecords(): boolean {
    return this.#offset > 0;
  }

  /** Returns the result of call `id` as of the last `read`. */
  findResult(id: string): CallResult | undefined {
    return this.#results.get(id);
  }

  /** Parses the lines appended since the last call. Returns false if the file cannot be read. */
  read(): boolean {
    let fd: number | undefined;
    try {
      fd = openSync(this.#path, 'r');
      const { size } = fstatSync(fd);
      const start = Math.max(size < this.#offset ? 0 : this.#offset, size - maxReadBytes);
      const buffer = Buffer.allocUnsafe(size - start);
      const bytes = buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, start));
      const completeLength = bytes.lastIndexOf('\n') + 1;
      this.#offset = start + completeLength;
      for (const line of bytes.toString('utf8', 0, completeLength).split('\n')) this.#parseLine(line);
      return true;
    } catch {
      return false;
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }

  #parseLine(line: string): void {
    if (!/"type":\s*"(turn_context|item_completed|function_call|custom_tool_call)"/.test(line)) return;
    try {
      const { approval_policy: policy, item, name, arguments: args, input } = JSON.parse(line).payload;
      this.recordsCalls ||= typeof name === 'string' && typeof (args ?? input) === 'string';
      if (isStdinWrite(name, args ?? input)) this.stdinWriteCount++;
      this.approvalPolicy = policy ?? this.approvalPolicy;
      const result = item && parseItemResult(item);
      if (result) this.#results.set(item.id, result);
    } catch {
      // A killed Codex may leave a truncated line.
    }
  }
}
