import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { checkLifetimeMs } from '../../engine/timing.ts';
import { hasChangedSince } from '../../platform/files.ts';
import { getProgramPath } from '../../platform/package-files.ts';
import { createYielder } from '../../util/async.ts';

/** One scan of a list of paths, in memory that several threads share. */
export interface SharedScan {
  /** The NUL-separated paths of each batch. A batch ends at the offset of the next batch. */
  pathBytes: Uint8Array;
  batchOffsets: readonly number[];
  sinceNs: bigint;
  /** The index of the next batch that no thread has acquired. */
  nextBatch: Int32Array;
  /** 1 for each batch in which no path has changed. */
  unchangedFlags: Uint8Array;
}

const batchSize = 200;
/** A worker uses about 10 MB, which is justified only for a scan that takes tens of milliseconds. */
const pathsPerWorker = 8000;
const maxWorkers = 3;

const workers = new Set<Worker>();
let idleTimer: NodeJS.Timeout | undefined;

/** Acquires batches until none remains. */
export function* acquireBatches({ nextBatch, unchangedFlags }: SharedScan): Generator<number> {
  for (
    let batchIndex = Atomics.add(nextBatch, 0, 1);
    batchIndex < unchangedFlags.length;
    batchIndex = Atomics.add(nextBatch, 0, 1)
  )
    yield batchIndex;
}

/** Whether no path in the batch has changed. After a change, `acquireBatches` yields no further batch. */
export function isBatchUnchanged(
  { pathBytes, batchOffsets, sinceNs, nextBatch, unchangedFlags }: SharedScan,
  batchIndex: number,
): boolean {
  if (Atomics.load(unchangedFlags, batchIndex)) return true;
  const paths = Buffer.from(pathBytes.buffer).toString('utf8', batchOffsets[batchIndex], batchOffsets[batchIndex + 1]);
  try {
    if (!paths.split('\0').some((path) => hasChangedSince(path, sinceNs)))
      return Boolean(Atomics.store(unchangedFlags, batchIndex, 1));
  } catch {
    // A path no longer exists.
  }
  Atomics.store(nextBatch, 0, unchangedFlags.length);
  return false;
}

/** Reads the ctimes of a list of paths on several CPUs. Nearly all of that time is spent in the kernel. */
export class ParallelStat {
  readonly #pathBytes: Uint8Array;
  readonly #batchOffsets = [0];
  readonly #workerCount: number;

  constructor(paths: readonly string[]) {
    const batches: Buffer[] = [];
    let size = 0;
    for (let startIndex = 0; startIndex < paths.length; startIndex += batchSize) {
      const batchBytes = Buffer.from(paths.slice(startIndex, startIndex + batchSize).join('\0'));
      batches.push(batchBytes);
      size += batchBytes.length;
      this.#batchOffsets.push(size);
    }
    this.#pathBytes = new Uint8Array(new SharedArrayBuffer(size));
    for (const [index, batchBytes] of batches.entries()) this.#pathBytes.set(batchBytes, this.#batchOffsets[index]);
    this.#workerCount = Math.min(maxWorkers, availableParallelism() - 1, Math.floor(paths.length / pathsPerWorker));
    startWorkers(this.#workerCount);
  }

  /** Whether every path still exists and last changed before `sinceNs`. */
  async isOlderThan(sinceNs: bigint): Promise<boolean> {
    const nextBatch = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
    const unchangedFlags = new Uint8Array(new SharedArrayBuffer(this.#batchOffsets.length - 1));
    const scan: SharedScan = {
      pathBytes: this.#pathBytes,
      batchOffsets: this.#batchOffsets,
      sinceNs,
      nextBatch,
      unchangedFlags,
    };
    for (const worker of startWorkers(this.#workerCount)) worker.postMessage(scan);
    const yieldIfDue = createYielder();
    // The second pass repeats every batch that a worker has not completed, so a slow or dead worker never blocks.
    for (const batchIndexes of [acquireBatches(scan), unchangedFlags.keys()]) {
      for (const batchIndex of batchIndexes) {
        if (!isBatchUnchanged(scan, batchIndex)) return false;
        await yieldIfDue();
      }
    }
    return true;
  }
}

/** Returns up to `count` workers. All instances share the workers, which stop after the lifetime of a result. */
function startWorkers(count: number): Worker[] {
  if (count === 0) return [];
  try {
    while (workers.size < count) {
      const worker = new Worker(getProgramPath('stat-worker'), { execArgv: [], env: {} });
      workers.add(worker.on('error', () => {}).on('exit', () => workers.delete(worker)));
      worker.unref();
    }
  } catch {
    // The system could not create a thread.
  }
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => Promise.all([...workers].map((worker) => worker.terminate())), checkLifetimeMs).unref();
  return [...workers].slice(0, count);
}
