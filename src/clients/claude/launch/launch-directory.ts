// The private directory of one `run claude`, which holds its plugin and its counters.
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { getStateDirectory } from '../../../config/paths.ts';
import type { Settings } from '../../../engine/settings.ts';
import { createPrivateDirectory } from '../../../platform/files.ts';
import { acquireLease, removeStaleLeases } from '../../../platform/leases.ts';
import type { Counters } from '../../../stats/summary.ts';

const detachedPrefix = 'detached-';
/** The client reloads the plugin to restart a stopped background session, so the lease outlives the session. */
const timedLeaseMs = 7 * 24 * 60 * 60_000;
export const leaseRenewalMs = 60 * 60_000;

/**
 * Creates a launch directory, and removes those whose lease has ended. With `mayDetach`, the lease ends `timedLeaseMs`
 * after the sidecar last wrote its counters. Otherwise the lease ends when this process exits.
 */
export async function createLaunchDirectory(settings: Settings, mayDetach: boolean): Promise<string> {
  const parentDir = createPrivateDirectory(getStateDirectory(settings), 'launches');
  const hasTimedLease = (name: string) => name.startsWith(detachedPrefix);
  removeStaleLeases(parentDir, hasTimedLease);
  for (const name of readdirSync(parentDir).filter(hasTimedLease)) {
    if (isLeaseExpired(join(parentDir, name))) removeLaunchDirectory(join(parentDir, name));
  }
  // `acquireLease` needs a FIFO, which Windows lacks.
  if (mayDetach || process.platform === 'win32') return mkdtempSync(join(parentDir, detachedPrefix));
  return (await acquireLease(parentDir, String(process.pid))).dir;
}

export function removeLaunchDirectory(dir: string): void {
  rmSync(dir, { recursive: true, force: true });
}

export function getCountersFile(dir: string): string {
  return join(dir, 'counters.json');
}

/** Returns the counters that the sidecar wrote to `dir`, or undefined if the mod did not load. */
export function readCounters(dir: string): Counters | undefined {
  try {
    return JSON.parse(readFileSync(getCountersFile(dir), 'utf8'));
  } catch {
    return undefined;
  }
}

function isLeaseExpired(dir: string): boolean {
  const stats = statSync(getCountersFile(dir), { throwIfNoEntry: false }) ?? statSync(dir, { throwIfNoEntry: false });
  return Date.now() - (stats?.mtimeMs ?? 0) > timedLeaseMs;
}
