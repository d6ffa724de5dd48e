import { hash } from 'node:crypto';
import { type BigIntStats, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { isAtOrAfter, isWithin, readEntryStats } from '../../platform/files.ts';
import { listBoundPorts, listLockedInodes } from '../../platform/kernel-tables.ts';
import { createYielder } from '../../util/async.ts';
import { BoundedMap } from '../../util/collections.ts';
import { getErrorCode } from '../../util/errors.ts';
import type { CheckSpec } from '../runner.ts';

/** One observation of the real machine by a run. The run is valid while all of its entries are valid. */
export type ReadSetEntry =
  | [kind: 'file', path: string, version: string]
  /** `ctime` is empty if the directory's ctime was too recent to prove that the directory is unchanged. */
  | [kind: 'directory', path: string, version: string, ctime: string]
  | [kind: 'absent', path: string, parent: string]
  /** An absent directory that was pre-created in the overlay, so the run could not distinguish it from an empty one. */
  | [kind: 'precreated', path: string]
  | [kind: 'listing', path: string, digest: string]
  /** The run read the timestamps of a directory. */
  | [kind: 'times', path: string]
  /** The run acquired or tested a lock, which in the sandbox no other process can hold. */
  | [kind: 'unlocked', path: string, inode: string]
  | [kind: 'free-port', port: number];

const maxCachedChecks = 32;
const maxPathsPerCheck = 2000;

/** A directory's version excludes its timestamps, which change whenever any entry is created or removed. */
export function getEntryVersion(stats: BigIntStats | undefined): string {
  if (!stats) return '';
  return stats.isDirectory() ? `${stats.ino} ${stats.mode} ${stats.uid}` : `${stats.ino}@${stats.ctimeNs}`;
}

/** Returns a digest of the names and types in `dir`, without the paths in `excludedPaths`. */
export function computeListingDigest(dir: string, excludedPaths: ReadonlySet<string>): string {
  try {
    const rows = readdirSync(dir, { withFileTypes: true })
      .filter(({ name }) => excludedPaths.size === 0 || !excludedPaths.has(join(dir, name)))
      .map((entry) => `${entry.name}/${+entry.isDirectory()}${+entry.isFile()}${+entry.isSymbolicLink()}`);
    return hash('sha256', rows.sort().join('\0'), 'base64');
  } catch (error) {
    return String(getErrorCode(error));
  }
}

/** Returns the path or port of the first invalid entry. A directory's entry must precede those of its descendants. */
export async function findStaleEntry(
  entries: readonly ReadSetEntry[],
  excludedPaths: ReadonlySet<string>,
): Promise<string | undefined> {
  /** Directories with an unchanged ctime, which validates most entries without a syscall. */
  const unchangedDirs = new Set<string>();
  let boundPorts: Set<number> | undefined;
  let lockedInodes: Set<string> | undefined;
  const isValid = (entry: ReadSetEntry): boolean => {
    switch (entry[0]) {
      case 'file':
        return getEntryVersion(readEntryStats(entry[1])) === entry[2];
      case 'directory': {
        const stats = readEntryStats(entry[1]);
        if (String(stats?.ctimeNs) === entry[3]) unchangedDirs.add(entry[1]);
        return getEntryVersion(stats) === entry[2];
      }
      case 'absent':
        return unchangedDirs.has(entry[2]) || !readEntryStats(entry[1]);
      case 'precreated':
        return readEntryStats(entry[1])?.isDirectory() ?? true;
      case 'listing':
        return unchangedDirs.has(entry[1]) || computeListingDigest(entry[1], excludedPaths) === entry[2];
      case 'times':
        return unchangedDirs.has(entry[1]);
      case 'unlocked':
        lockedInodes ??= listLockedInodes();
        return !lockedInodes.has(entry[2]);
      case 'free-port':
        boundPorts ??= listBoundPorts('self');
        return !boundPorts.has(entry[1]);
    }
  };
  const yieldIfDue = createYielder();
  for (const entry of entries) {
    if (!isValid(entry)) return entry[0] === 'free-port' ? `port ${entry[1]}` : entry[1];
    const pendingYield = yieldIfDue();
    if (pendingYield) await pendingYield;
  }
  return undefined;
}

/**
 * The source files that each check read in its previous run. Reading a file edited after the run's start makes
 * the run stale, possibly near its end. Failing the run at the edit lets the next run start earlier.
 */
export class PreviousReadSets {
  readonly #pathsByCommand = new BoundedMap<string, string[]>(maxCachedChecks);

  record(spec: CheckSpec, entries: readonly ReadSetEntry[]): void {
    const isSource = (path: string) => isWithin(path, spec.worktree) && !path.includes('/node_modules/');
    const paths = entries.flatMap((entry) => (entry[0] === 'file' && isSource(entry[1]) ? entry[1] : []));
    this.#pathsByCommand.set(getCommandKey(spec), paths.slice(-maxPathsPerCheck));
  }

  findChangedPath(spec: CheckSpec, sinceNs: bigint): string | undefined {
    return this.#pathsByCommand.get(getCommandKey(spec))?.find((path) => {
      const stats = readEntryStats(path);
      return stats && isAtOrAfter(stats.ctimeNs, sinceNs);
    });
  }
}

function getCommandKey({ check }: CheckSpec): string {
  return [check.cwd, ...check.argv].join('\0');
}
