import { BoundedMap } from '../util/collections.ts';
import type { Failure, FailureReason } from './failure.ts';
import type { Job } from './job.ts';
import type { CacheKey, Operation } from './operation.ts';

/** A retry would fail identically, so the operation is suppressed until its next real call. */
const permanentReasons = new Set<FailureReason>([
  'not-permitted',
  'unavailable',
  'tainted',
  'writes-files',
  'limit',
  'deadline',
  'error',
  'interactive',
]);
const maxCachedKeys = 1000;
/** One call produces a burst of events, and a machine that is busy at the first is still busy at the next. */
const backOffMs = 1000;

/** Records job failures, to decide when an operation is retried and to report the reason for a later miss. */
export class RetryPolicy {
  readonly #permanentFailures = new BoundedMap<CacheKey, Failure>(maxCachedKeys);
  readonly #transientFailures = new BoundedMap<CacheKey, Failure>(maxCachedKeys);
  /** The operations that have failed since the last agent event. */
  readonly #pausedKeys = new Set<CacheKey>();
  readonly #retryTimes = new BoundedMap<CacheKey, number>(maxCachedKeys);

  recordFailure(key: CacheKey, failure: Failure): void {
    (permanentReasons.has(failure.reason) ? this.#permanentFailures : this.#transientFailures).set(key, failure);
  }

  pause(key: CacheKey): void {
    this.#pausedKeys.add(key);
  }

  backOff(key: CacheKey, now: number): void {
    this.#retryTimes.set(key, now + backOffMs);
  }

  resumeAll(): void {
    this.#pausedKeys.clear();
  }

  clearFailures(key: CacheKey): void {
    this.#permanentFailures.delete(key);
    this.#transientFailures.delete(key);
  }

  isSuppressed(key: CacheKey, now: number): boolean {
    return this.#permanentFailures.has(key) || this.#pausedKeys.has(key) || now < (this.#retryTimes.get(key) ?? 0);
  }

  findLastFailure(key: CacheKey): Failure | undefined {
    return this.#permanentFailures.get(key) ?? this.#transientFailures.get(key);
  }
}

/** Returns the miss reason for an `operation` that matches none of `jobs`. */
export function classifyMiss(operation: Operation, jobs: Iterable<Job>): Failure {
  let failure: Failure = { reason: 'no-guess' };
  for (const { prediction } of jobs) {
    if (prediction.operation.kind !== operation.kind) continue;
    const detail = describeKeyDifference(operation, prediction.operation);
    if (detail) return { reason: 'near-miss', detail };
    failure = { reason: 'wrong-guess' };
  }
  return failure;
}

/** Names the fields or arguments in which two similar operations differ, without their values. */
function describeKeyDifference(actual: Operation, predicted: Operation): string | undefined {
  if (actual.kind === 'read' && predicted.kind === 'read') {
    if (actual.server !== predicted.server || actual.tool !== predicted.tool) return undefined;
    const names = Object.keys({ ...actual.args, ...predicted.args });
    return names
      .filter((name) => JSON.stringify(actual.args[name]) !== JSON.stringify(predicted.args[name]))
      .join(', ');
  }
  if (actual.kind !== 'check' || predicted.kind !== 'check') return undefined;
  if (actual.class !== predicted.class || actual.argv[0] !== predicted.argv[0]) return undefined;
  if (actual.argv.join('\0') !== predicted.argv.join('\0')) return 'arguments';
  if (actual.cwd !== predicted.cwd) return 'directory';
  return actual.streams === predicted.streams ? 'variables' : 'stream layout';
}
