import { type Failure, failureReasons } from '../../engine/failure.ts';
import type { CacheKey } from '../../engine/operation.ts';
import type { ShellAdapter } from '../client.ts';

/** The failure count that indicates broken interception. A single call can be interrupted before its shell starts. */
const minFailureCount = 3;

/** Detects that checks run without being intercepted, as after an incompatible client release, and notifies the user. */
export class InterceptionMonitor {
  /** The notification, once sent. */
  warning: string | undefined;
  readonly #adapter: ShellAdapter;
  /** Counted by check, so that a line form that is intercepted does not hide one that is not. */
  readonly #failureCounts = new Map<CacheKey, number>();
  #version: Promise<string | undefined> | undefined;
  #hasNotified = false;

  constructor(adapter: ShellAdapter) {
    this.#adapter = adapter;
  }

  get isFailing(): boolean {
    return this.#failureCounts.values().reduce((sum, count) => sum + count, 0) >= minFailureCount;
  }

  hasFailed(key: CacheKey): boolean {
    return this.#failureCounts.has(key);
  }

  recordSuccess(key: CacheKey): void {
    this.#failureCounts.delete(key);
  }

  /** Returns the miss reason for the call. `detail` names the step of the protocol that did not happen. */
  recordFailure(key: CacheKey, detail: string): Failure {
    this.#failureCounts.set(key, (this.#failureCounts.get(key) ?? 0) + 1);
    // Requested at the first failure, so that the notification is not delayed past the end of the session.
    this.#version ??= Promise.try(() => this.#adapter.getVersion?.()).catch(() => undefined);
    if (this.isFailing && !this.#hasNotified) {
      this.#hasNotified = true;
      void this.#version.then((version = 'this client') => {
        this.warning = `speculate: checks are not being intercepted in ${version} (${detail}). ${failureReasons['not-intercepted'].advice}`;
        this.#adapter.notifyUser?.(this.warning);
      });
    }
    return { reason: 'not-intercepted', detail };
  }
}
