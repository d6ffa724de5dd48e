import { BoundedMap } from '../util/collections.ts';
import type { Job, Prediction } from './job.ts';
import type { CacheKey } from './operation.ts';

export const checkLifetimeMs = 5 * 60_000;
const maxJobMs = 20 * 60_000;
/** The ratio of isolated to real duration that applies until a measurement is available. */
const defaultSlowdown = 1.2;
const maxCachedChecks = 1000;

/** Returns the deadline of a job without a lookup. At idle priority a job can far exceed its expected duration. */
export function computeJobDeadline({ jobMs, expectedMs }: Prediction, startedAt: number): number {
  return startedAt + Math.min(maxJobMs, 30_000 + 4 * (jobMs ?? expectedMs));
}

/** Whether a running job is expected to finish before a new real run would. `slowdown` is its measured ratio so far. */
export function shouldJoin(
  { prediction, capabilities, startedAt }: Job,
  now: number,
  slowdown = defaultSlowdown,
): boolean {
  const isTraced = prediction.operation.kind === 'check' && capabilities.validation === 'read-set';
  const jobMs = prediction.jobMs ?? prediction.expectedMs * (isTraced ? slowdown : 1);
  return jobMs - (now - startedAt) <= prediction.expectedMs;
}

/**
 * Returns the deadline of a join. A command that has never completed as a job may wait on a resource that isolation
 * hides. Any other is more likely slow for a reason, such as a cold cache, that would also slow a real run.
 */
export function computeJoinDeadline({ prediction, capabilities }: Job, now: number): number {
  const { operation, expectedMs, jobMs } = prediction;
  // A read that times out is sent to its server a second time, so its factor is larger.
  if (operation.kind === 'read') return now + 8000 + 4 * expectedMs;
  // A command often takes twice its expected duration, and a timeout just before its exit doubles the wait.
  if (jobMs === undefined && capabilities.writes !== 'direct') return now + 10_000 + 3 * expectedMs;
  return now + Math.min(maxJobMs, 300_000 + 4 * (jobMs ?? expectedMs));
}

/** Estimates, conservatively, how long a served call would have taken without speculation. */
export class BaselineEstimator {
  readonly #lastCpuMs = new BoundedMap<CacheKey, number>(maxCachedChecks);

  /** `waitedMs` is the part of `ranMs` during which the agent waited and the job had full priority. */
  estimateMs({ key, prediction, cpuMs, callMs }: Job, ranMs: number, waitedMs: number): number {
    if (prediction.operation.kind === 'read') return callMs ?? ranMs;
    const { expectedMs, jobMs } = prediction;
    const lastCpuMs = this.#lastCpuMs.get(key);
    if (cpuMs) this.#lastCpuMs.set(key, cpuMs);
    // CPU time distinguishes a larger workload from CPU contention at low priority.
    const durationRatio = ranMs / (jobMs ?? ranMs);
    const workloadRatio = cpuMs ? Math.min(durationRatio, cpuMs / (lastCpuMs ?? cpuMs)) : durationRatio;
    const minMs = cpuMs && jobMs ? waitedMs * (expectedMs / jobMs) : 0;
    return Math.min(ranMs, Math.max(expectedMs * Math.max(1, workloadRatio), minMs));
  }
}
