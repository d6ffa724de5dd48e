import { basename, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import type { Failure } from '../engine/failure.ts';
import { toHashedFileName } from '../platform/git.ts';
import { acquireLease, type Lease, removeStaleLeases } from '../platform/leases.ts';
import { type MachineLoad, readMachineLoad } from '../platform/machine.ts';
import { type ActiveRun, type CheckSpec, interruptedFailure, type RunnerBackend } from './runner.ts';

/** Two jobs and the agent's command may each use every CPU. Above this load, a low-priority job makes no progress. */
const maxLoadPerCpu = 4;
const minFreeMiB = 256;

export interface ConcurrencyLimitOptions {
  stateDir: string;
  /** False if jobs are promoted from their start. The load average is then ignored. */
  lowPriority?: boolean;
  readLoad?(): Promise<MachineLoad>;
}

/** Test runners use several CPUs each, so half as many jobs as CPUs saturate a machine. */
export function getSlotCount(cpuCount: number): number {
  return Math.max(2, Math.floor(cpuCount / 2));
}

/** Limits the concurrent runs of all hosts that share `stateDir`. */
export class ConcurrencyLimit {
  readonly #options: ConcurrencyLimitOptions;
  /** Resolves once every aborted run has released its slot, so that a replacement job does not fail as `busy`. */
  #abortedRunsReleased: Promise<unknown> = Promise.resolve();

  constructor(options: ConcurrencyLimitOptions) {
    this.#options = options;
  }

  /** Starts `spec` on `backend` if a slot is free, and occupies the slot until the run has a result or a failure. */
  async startRun(backend: RunnerBackend, spec: CheckSpec, signal: AbortSignal): Promise<ActiveRun | Failure> {
    const slot = await this.#acquireSlot(backend.capabilities.writes === 'direct' ? spec.worktree : undefined);
    if ('reason' in slot) return slot;
    if (signal.aborted) {
      slot.release();
      return interruptedFailure;
    }
    const run = backend.start(spec, signal);
    const released = run.result.then(() => slot.release()).catch(() => {});
    signal.addEventListener('abort', () => {
      this.#abortedRunsReleased = Promise.all([this.#abortedRunsReleased, released]).then(() => {});
    });
    return run;
  }

  /** `exclusiveWorktree` is set for a run that writes directly to the worktree, and must be the only run there. */
  async #acquireSlot(exclusiveWorktree: string | undefined): Promise<Lease | Failure> {
    const { stateDir, lowPriority = true, readLoad = readMachineLoad } = this.#options;
    const [{ freeBytes, loadPerCpu, cpus }] = await Promise.all([readLoad(), this.#abortedRunsReleased]);
    const freeMiB = Math.floor(freeBytes / 2 ** 20);
    if (freeMiB < minFreeMiB) return toBusyFailure(`free memory of ${freeMiB} MiB is below ${minFreeMiB} MiB`);
    if (lowPriority && loadPerCpu > maxLoadPerCpu) {
      return toBusyFailure(`load average ${loadPerCpu.toFixed(1)} per CPU exceeds the limit of ${maxLoadPerCpu}`);
    }
    const [slotsDir, slotCount] = [join(stateDir, 'slots'), getSlotCount(cpus)];
    const prefix = exclusiveWorktree && toHashedFileName(exclusiveWorktree);
    const findConflict = (acquired?: Lease): Failure | undefined => {
      const names = removeStaleLeases(slotsDir).filter((name) => !acquired || name !== basename(acquired.dir));
      if (names.length >= slotCount) return toBusyFailure(`all ${slotCount} slots are in use`);
      const isWorktreeInUse = prefix && names.some((name) => name.startsWith(prefix));
      return isWorktreeInUse ? toBusyFailure('another job is running in this worktree') : undefined;
    };
    for (;;) {
      const failure = findConflict();
      if (failure) return failure;
      const lease = await acquireLease(slotsDir, prefix ?? 'job');
      if (!findConflict(lease)) return lease;
      // Another host raced for the same slot. Both release their lease and retry after a random delay.
      lease.release();
      await setTimeout(Math.random() * 30);
    }
  }
}

function toBusyFailure(detail: string): Failure {
  return { reason: 'busy', detail };
}
