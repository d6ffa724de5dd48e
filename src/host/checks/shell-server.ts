import {
  closeSync,
  constants,
  openSync,
  readFileSync,
  readSync,
  rmSync,
  symlinkSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import { setTimeout as delay } from 'node:timers/promises';
import { FifoReader, makeFifos } from '../../platform/fifo.ts';
import { getPackagePath, getProgramPath } from '../../platform/package-files.ts';
import type { CheckOutput } from '../../runner/runner.ts';
import { quoteWord } from '../../util/text.ts';
import { parseShellRequest, type ShellRequest } from './shell-request.ts';

const keepAliveMs = 400;
const confirmTimeoutMs = 5000;
/** Exceeds the kernel's limit on the combined size of arguments and environment. */
const maxRequestBytes = 8 * 2 ** 20;
const channelNames = [...'012345'];
const minOpenChannels = 1;
const reopenDelayMs = 150;
/** How long served output remains available for the shell to open. */
export const outputRetentionMs = 10_000;

/** A shell that is waiting for a response. */
export interface ShellConnection {
  readonly request: ShellRequest;
  /** Resolves if the shell stops waiting. */
  readonly cancelled: Promise<void>;
  /** Resolves with whether the shell is still waiting. A commit to `worktree` requires `true`. */
  confirm(worktree: string): Promise<boolean>;
}

/** For a handshake, the programs to intercept. For a lookup, the output, or `undefined` to run the real command. */
export type ShellResponse = { programs: readonly string[] } | CheckOutput | undefined;

/** A pair of FIFOs for one exchange. FIFOs are never reused, so a killed shell's data cannot reach a later exchange. */
class FifoChannel {
  readonly #path: string;
  readonly #requestReader: FifoReader;
  readonly #responseFd: number;
  readonly #decoder = new StringDecoder();
  readonly #onConnection: (connection: ShellConnection) => void;
  #buffer = '';
  #onToken: ((token: string) => void) | undefined;
  #keepAliveTimer: NodeJS.Timeout | undefined;
  #isClosed = false;

  static async open(path: string, onConnection: (connection: ShellConnection) => void): Promise<FifoChannel> {
    await makeFifos([`${path}.request`, `${path}.response`]);
    return new FifoChannel(path, onConnection);
  }

  private constructor(path: string, onConnection: (connection: ShellConnection) => void) {
    this.#path = path;
    this.#onConnection = onConnection;
    this.#responseFd = openSync(`${path}.response`, constants.O_RDWR | constants.O_NONBLOCK);
    this.#requestReader = new FifoReader(`${path}.request`, (chunk) => this.#receiveChunk(chunk));
  }

  get isIdle(): boolean {
    return this.#buffer === '' && !this.#onToken;
  }

  close(finalResponse?: string): void {
    if (this.#isClosed) return;
    if (finalResponse !== undefined) this.#writeLine(finalResponse);
    this.#isClosed = true;
    clearInterval(this.#keepAliveTimer);
    this.#requestReader.close();
    closeSync(this.#responseFd);
    for (const suffix of ['request', 'response']) rmSync(`${this.#path}.${suffix}`, { force: true });
  }

  #receiveChunk(chunk: Buffer): void {
    if (this.#buffer.length < maxRequestBytes) this.#buffer += this.#decoder.write(chunk);
    if (!this.#buffer.endsWith('\0')) return;
    const fields = this.#buffer.slice(0, -1).split('\0');
    const request = this.#onToken ? undefined : parseShellRequest(fields);
    if (!request && !this.#onToken) return;
    this.#buffer = '';
    if (request) this.#acceptRequest(request);
    // If the shell timed out before this read, its `cancel` token follows the request in the same chunk.
    for (const token of request ? fields.slice(-1) : fields) this.#onToken?.(token);
  }

  #acceptRequest(request: ShellRequest): void {
    const { promise: cancelled, resolve: onCancel } = Promise.withResolvers<void>();
    let confirmation: PromiseWithResolvers<boolean> | undefined;
    this.#onToken = (token) => (token === 'confirm' ? confirmation?.resolve(true) : token === 'cancel' && onCancel());
    this.#keepAliveTimer = setInterval(() => this.#writeLine('wait'), keepAliveMs);
    const confirm = (worktree: string) => {
      confirmation = Promise.withResolvers();
      const { promise, resolve } = confirmation;
      void cancelled.then(() => resolve(false));
      setTimeout(resolve, confirmTimeoutMs, false).unref();
      this.#writeLine(`ready ${worktree.replaceAll('\n', ' ')}`);
      return promise;
    };
    this.#onConnection({ request, cancelled, confirm });
  }

  #writeLine(line: string): void {
    try {
      if (!this.#isClosed) writeSync(this.#responseFd, `${line}\n`);
    } catch {
      // A full pipe has no reader.
    }
  }
}

/**
 * Serves the agent's shells over FIFOs in a private directory, which are usable from inside client sandboxes. A shell
 * reserves a channel by reading its one-byte name from the FIFO `channels`.
 */
export class ShellServer {
  readonly #dir: string;
  readonly #handleRequest: (connection: ShellConnection) => Promise<ShellResponse>;
  readonly #channels = new Map<string, FifoChannel>();
  #channelQueueFd: number | undefined;
  #hasPendingMarker = false;
  #lastOutputId = 0;

  constructor(dir: string, handleRequest: (connection: ShellConnection) => Promise<ShellResponse>) {
    this.#dir = dir;
    this.#handleRequest = handleRequest;
  }

  async open(stateDir: string): Promise<void> {
    const dir = this.#dir;
    const variables = { dir, node: process.execPath, recover: getProgramPath('recover'), state: stateDir };
    const header = Object.entries(variables).map(([name, value]) => `__speculate_${name}=${quoteWord(value)}\n`);
    writeFileSync(join(dir, 'start.sh'), header.join('') + readFileSync(getPackagePath('shell/intercept.sh'), 'utf8'));
    symlinkSync(`/proc/${process.pid}/ns/mnt`, join(dir, 'ns'));
    await makeFifos([join(dir, 'channels')]);
    this.#channelQueueFd = openSync(join(dir, 'channels'), constants.O_RDWR | constants.O_NONBLOCK);
    await Promise.all(channelNames.map((name) => this.#openChannel(name)));
  }

  /** Creates or removes the file `ticket`. Without that file, a new shell sends no handshake and costs one stat(2). */
  setPendingMarker(isPending: boolean): void {
    if (isPending === this.#hasPendingMarker || this.#channelQueueFd === undefined) return;
    this.#hasPendingMarker = isPending;
    try {
      if (isPending) writeFileSync(join(this.#dir, 'ticket'), '');
      else rmSync(join(this.#dir, 'ticket'), { force: true });
    } catch {
      // Shells then run without interception.
    }
  }

  /** Requeues the channels of shells that were killed before their request. No shell may be connecting. */
  reclaimChannels(): void {
    if (this.#channelQueueFd === undefined) return;
    // One byte is written first, so that the read cannot fail with EAGAIN.
    writeSync(this.#channelQueueFd, ' ');
    readSync(this.#channelQueueFd, Buffer.alloc(2 ** 16));
    writeSync(this.#channelQueueFd, [...this.#channels].flatMap(([name, { isIdle }]) => (isIdle ? name : [])).join(''));
  }

  close(): void {
    this.setPendingMarker(false);
    for (const channel of this.#channels.values()) channel.close();
    if (this.#channelQueueFd !== undefined) closeSync(this.#channelQueueFd);
    this.#channelQueueFd = undefined;
  }

  async #openChannel(name: string): Promise<void> {
    const channel = await FifoChannel.open(join(this.#dir, name), (connection) => {
      this.#handleRequest(connection)
        .then((response) => this.#encodeResponse(response))
        .catch(() => '')
        .then(async (line) => {
          this.#channels.delete(name);
          channel.close(line);
          // Creating FIFOs spawns a process, which should not compete with the shell that is still running.
          await delay(this.#channels.size > minOpenChannels ? reopenDelayMs : 0, undefined, { ref: false });
          if (this.#channelQueueFd !== undefined) await this.#openChannel(name);
        })
        .catch(() => {});
    });
    if (this.#channelQueueFd === undefined) return channel.close();
    this.#channels.set(name, channel);
    writeSync(this.#channelQueueFd, name);
  }

  /** Returns the response line. Output files are linked into the server's directory under the id in that line. */
  #encodeResponse(response: ShellResponse): string {
    if (!response) return '';
    if ('programs' in response) return `${response.programs.join(' ')} .`;
    const outputId = ++this.#lastOutputId;
    for (const [suffix, file] of Object.entries({ out: response.stdout, err: response.stderr })) {
      if (!file) continue;
      const linkPath = join(this.#dir, `${outputId}.${suffix}`);
      symlinkSync(file, linkPath);
      setTimeout(() => rmSync(linkPath, { force: true }), outputRetentionMs).unref();
    }
    return `${outputId}:${response.exitCode}`;
  }
}
