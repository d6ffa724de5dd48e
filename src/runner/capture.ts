import { randomBytes } from 'node:crypto';
import { appendFileSync, closeSync, fstatSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Failure } from '../engine/failure.ts';
import { FifoReader, makeFifos } from '../platform/fifo.ts';
import type { CheckOutput, CheckSpec, DescriptorType } from './runner.ts';

const maxOutputBytes = 32 * 2 ** 20;
/**
 * The number of bytes that a pipe always accepts without blocking its writer. Beyond this size, a program that exits
 * without flushing (as Node does) loses output to a pipe that it would not lose to a file.
 */
export const pipeSafeBytes = process.platform === 'linux' ? 32_768 : 16_384;
const sizeCheckIntervalMs = 100;

type Descriptors = CheckSpec['descriptors'];

/** Stores one output stream in a file. */
interface Sink {
  readonly kind: DescriptorType;
  readonly fd: number;
  getSize(): number;
  /** Completes the file. Returns whether the other descriptor type would have received the same bytes. */
  finish(): boolean;
  close(): void;
}

/** Captures a job's output through the descriptor types of the real call. */
export class OutputCapture {
  /** Resolves only if the output exceeds `maxBytes`. The caller must then stop the job. */
  readonly overflow: Promise<Failure>;
  readonly #dir: string;
  readonly #sinks: Map<keyof Descriptors, Sink>;
  readonly #maxBytes: number;
  #portableStreams = new Set<keyof Descriptors>();
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  /** `dir` is the job's private directory, which the caller deletes. */
  static async open(
    dir: string,
    { check, descriptors }: Pick<CheckSpec, 'check' | 'descriptors'>,
    maxBytes = maxOutputBytes,
  ): Promise<OutputCapture> {
    const streamNames = check.streams === 'merged' ? (['stdout'] as const) : (['stdout', 'stderr'] as const);
    await makeFifos(
      streamNames.filter((name) => descriptors[name] === 'pipe').map((name) => getCapturePath(join(dir, name))),
    );
    const sinkFactories = { pipe: createPipeSink, file: createFileSink };
    return new OutputCapture(
      dir,
      new Map(streamNames.map((name) => [name, sinkFactories[descriptors[name]](join(dir, name))])),
      maxBytes,
    );
  }

  private constructor(dir: string, sinks: Map<keyof Descriptors, Sink>, maxBytes: number) {
    this.#dir = dir;
    this.#sinks = sinks;
    this.#maxBytes = maxBytes;
    const { promise, resolve } = Promise.withResolvers<Failure>();
    this.overflow = promise;
    this.#timer = setInterval(
      () => this.#isOverLimit() && resolve(this.#createLimitFailure()),
      sizeCheckIntervalMs,
    ).unref();
  }

  /** The job's stdout and stderr descriptors, for `spawn`. The capture closes them. */
  get stdio(): [number, number] {
    const [stdout, stderr = stdout] = [...this.#sinks.values()].map(({ fd }) => fd);
    return [stdout as number, stderr as number];
  }

  /** The paths behind `stdio`, which a job that cannot inherit descriptors opens for appending. */
  get capturePaths(): string[] {
    return [...this.#sinks.keys()].map((name) => getCapturePath(join(this.#dir, name)));
  }

  /** Completes the output files. Call after the command has exited. */
  finish(): Failure | undefined {
    try {
      if (this.#isClosed) return { reason: 'interrupted' };
      if (this.#isOverLimit()) return this.#createLimitFailure();
      this.#portableStreams = new Set([...this.#sinks].filter(([, sink]) => sink.finish()).map(([name]) => name));
      return this.#isOverLimit() ? this.#createLimitFailure() : undefined;
    } catch {
      return { reason: 'error', detail: 'the output could not be stored' };
    } finally {
      this.close();
    }
  }

  /** Returns the output files, if a real run that wrote to `descriptors` would have produced the same bytes. */
  getOutput(exitCode: number, descriptors: Descriptors): CheckOutput | Failure {
    for (const [name, { kind }] of this.#sinks) {
      if (kind !== descriptors[name] && !this.#portableStreams.has(name)) {
        return { reason: 'streams', detail: `${name} was captured through a ${kind}` };
      }
    }
    const stdout = join(this.#dir, 'stdout');
    return this.#sinks.has('stderr') ? { exitCode, stdout, stderr: join(this.#dir, 'stderr') } : { exitCode, stdout };
  }

  /** Closes the descriptors. Idempotent. */
  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearInterval(this.#timer);
    for (const sink of this.#sinks.values()) sink.close();
  }

  #createLimitFailure(): Failure {
    return { reason: 'limit', detail: `output exceeds ${this.#maxBytes} bytes` };
  }

  #isOverLimit(): boolean {
    return [...this.#sinks.values()].reduce((sum, sink) => sum + sink.getSize(), 0) > this.#maxBytes;
  }
}

function getCapturePath(outputPath: string): string {
  return `${outputPath}.in`;
}

function createPipeSink(outputPath: string): Sink {
  const outputFd = openSync(outputPath, 'w', 0o600);
  let byteCount = 0;
  const reader = new FifoReader(getCapturePath(outputPath), (chunk) => {
    byteCount += chunk.length;
    try {
      appendFileSync(outputFd, chunk);
    } catch {
      byteCount = Number.POSITIVE_INFINITY; // A full disk fails the job as the size limit does.
    }
  });
  return {
    kind: 'pipe',
    fd: reader.writeFd,
    getSize: () => byteCount,
    finish() {
      reader.drain();
      return byteCount <= pipeSafeBytes;
    },
    close() {
      reader.close();
      closeSync(outputFd);
    },
  };
}

function createFileSink(outputPath: string): Sink {
  // `> /dev/stderr` truncates a file but not a pipe. A missing marker shows that the file was truncated.
  const marker = randomBytes(16);
  const fd = openSync(getCapturePath(outputPath), 'a', 0o600);
  appendFileSync(fd, marker);
  return {
    kind: 'file',
    fd,
    getSize: () => fstatSync(fd).size - marker.length,
    finish() {
      const bytes = readFileSync(getCapturePath(outputPath));
      const isIntact = bytes.subarray(0, marker.length).equals(marker);
      writeFileSync(outputPath, isIntact ? bytes.subarray(marker.length) : bytes, { mode: 0o600 });
      return isIntact && bytes.length - marker.length <= pipeSafeBytes;
    },
    close: () => closeSync(fd),
  };
}
