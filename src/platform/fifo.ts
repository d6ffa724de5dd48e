import { execFile } from 'node:child_process';
import { closeSync, constants, openSync, readSync } from 'node:fs';
import { Socket } from 'node:net';
import { promisify } from 'node:util';

export async function makeFifos(paths: readonly string[]): Promise<void> {
  if (paths.length > 0) await promisify(execFile)('mkfifo', ['-m', '600', ...paths]);
}

/** Reads a FIFO as data arrives. The reader keeps a write end open, and so receives no EOF when a writer closes. */
export class FifoReader {
  /** A blocking write end, for a child to inherit. */
  readonly writeFd: number;
  readonly #readFd: number;
  readonly #socket: Socket;
  readonly #onData: (chunk: Buffer) => void;

  constructor(path: string, onData: (chunk: Buffer) => void) {
    this.#onData = onData;
    this.#readFd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    this.writeFd = openSync(path, constants.O_WRONLY);
    this.#socket = new Socket({ fd: this.#readFd, writable: false }).on('data', onData).on('error', () => {});
  }

  /** Passes the data that is buffered in the pipe to `onData`, synchronously. */
  drain(): void {
    const buffer = Buffer.allocUnsafe(2 ** 20);
    try {
      this.#onData(buffer.subarray(0, readSync(this.#readFd, buffer)));
    } catch {
      // EAGAIN: the pipe is empty.
    }
  }

  close(): void {
    this.#socket.destroy();
    closeSync(this.writeFd);
  }
}
