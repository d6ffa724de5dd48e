import { closeSync, constants, mkdtempSync, openSync, readdirSync, renameSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { getErrorCode } from '../util/errors.ts';
import { makeFifos } from './fifo.ts';
import { createPrivateDirectory } from './files.ts';

const pendingSuffix = '.draft';
const pendingLifetimeMs = 60_000;

/**
 * A private directory with the lifetime of its holder process. The holder keeps a FIFO in the directory open,
 * which shows liveness correctly across kills, reused pids and containers.
 */
export interface Lease {
  readonly dir: string;
  /** Deletes the directory. Idempotent. */
  release(): void;
}

export async function acquireLease(parentDir: string, label: string): Promise<Lease> {
  // The directory gets its final name only once its FIFO is open, so that `removeStaleLeases` cannot delete the lease.
  const pendingDir = mkdtempSync(join(createPrivateDirectory(parentDir), `${label}${pendingSuffix}-`));
  const dir = join(parentDir, `${label}-${pendingDir.slice(-6)}`);
  await makeFifos([join(pendingDir, 'held')]);
  let fd: number | undefined = openSync(join(pendingDir, 'held'), constants.O_RDONLY | constants.O_NONBLOCK);
  renameSync(pendingDir, dir);
  return {
    dir,
    release() {
      if (fd !== undefined) closeSync(fd);
      fd = undefined;
      removeLeaseDirectory(dir);
    },
  };
}

/** Deletes the leases in `parentDir` whose holders have exited, and returns the names of the remaining leases. */
export function removeStaleLeases(parentDir: string, isExcluded?: (name: string) => boolean): string[] {
  return readdirSync(createPrivateDirectory(parentDir)).filter((name) => {
    if (isExcluded?.(name)) return false;
    const dir = join(parentDir, name);
    const isPending = name.includes(pendingSuffix);
    if (!isPending && isLeaseHeld(dir)) return true;
    const ageMs = Date.now() - (statSync(dir, { throwIfNoEntry: false })?.mtimeMs ?? 0);
    if (!isPending || ageMs > pendingLifetimeMs) removeLeaseDirectory(dir);
    return false;
  });
}

function isLeaseHeld(dir: string): boolean {
  try {
    closeSync(openSync(join(dir, 'held'), constants.O_WRONLY | constants.O_NONBLOCK));
    return true;
  } catch (error) {
    return !['ENXIO', 'ENOENT', 'ENOTDIR'].includes(getErrorCode(error) ?? '');
  }
}

function removeLeaseDirectory(dir: string): void {
  try {
    rmSync(dir, { recursive: true, force: true });
  } catch {
    // The next `removeStaleLeases` retries.
  }
}
