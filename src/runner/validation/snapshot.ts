import { type Dirent, lstatSync, readdirSync, readlinkSync } from 'node:fs';
import { dirname, join, relative, resolve, sep } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Failure } from '../../engine/failure.ts';
import { hasChangedSince, isWithin, readFileSystemTime } from '../../platform/files.ts';
import { findGitDirectories } from '../../platform/git.ts';
import { createYielder } from '../../util/async.ts';
import { getErrorCode } from '../../util/errors.ts';
import { ParallelStat } from './parallel-stat.ts';

/** A scan of this many entries takes seconds, which is more than most checks could save. */
export const maxEntries = 1_000_000;
/** Entries of a git directory that change only together with a ref or the index, or that no check reads. */
const ignoredGitEntry = /^(objects|logs|worktrees|FETCH_HEAD|gc\.\w+|fsmonitor.*|.*\.lock)$/;

export interface SnapshotOptions {
  /** A path without symlinks. */
  worktree: string;
  /** A writable directory whose file system provides the timestamp. */
  clockDir: string;
  /** Absolute paths that may be created, removed or modified. Their parents are compared by listing. */
  excludedPaths?: readonly string[];
  /** Additional directories to compare by listing. A listing cannot detect an entry that was created and removed. */
  listedDirs?: readonly string[];
  /** Paths outside the worktree on which the run depends. */
  inputPaths?: readonly string[];
  /** Selects entries to skip, with their descendants. */
  isIgnored?(dir: string, name: string): boolean;
  maxEntries?: number;
}

/** The state of a worktree at one point in time. Create the snapshot before the job starts. */
export interface WorktreeSnapshot {
  /** The file system time of the snapshot. Every later change has a ctime of at least this value. */
  readonly sinceNs: bigint;
  /** Returns `stale` with a changed path, or `limit` if the worktree exceeds `maxEntries`. Never rejects. */
  findChange(): Promise<Failure | undefined>;
  /** The record of the last scan that found no change. */
  readonly lastScan: ScanRecord | undefined;
  /** Reuses the `record` of another snapshot if that scan covers this snapshot. Returns whether `lastScan` is set. */
  adoptScan(record: ScanRecord | undefined): boolean;
}

interface ScanRecord extends Pick<WorktreeScan, 'skippedEntries' | 'externalPaths'> {
  parallelStat: ParallelStat;
  listings: ReadonlyMap<string, string | undefined>;
}

const entryLimitExceeded = Symbol('too large');

interface ScanRules {
  worktree: string;
  sinceNs: bigint;
  entryLimit: number;
  isIgnored(dir: string, name: string): boolean;
  hasDirectoryChanged(dir: string): boolean;
}

export async function createSnapshot(options: SnapshotOptions): Promise<WorktreeSnapshot> {
  const { worktree, excludedPaths = [], listedDirs = [], inputPaths = [] } = options;
  const gitDirs = findGitDirectories(worktree);
  const excludedPathSet = new Set(excludedPaths);
  const excludedParents = new Set(excludedPaths.map((path) => dirname(path)));
  const isIgnored = (dir: string, name: string) =>
    (gitDirs.includes(dir) && ignoredGitEntry.test(name)) ||
    (excludedParents.has(dir) && excludedPathSet.has(join(dir, name))) ||
    (options.isIgnored?.(dir, name) ?? false);
  const readListing = (dir: string) => {
    try {
      const { ino, mode } = lstatSync(dir);
      return [ino, mode, ...readdirSync(dir).filter((name) => !isIgnored(dir, name))].join('/');
    } catch (error) {
      return getErrorCode(error);
    }
  };
  const listings = new Map([...excludedParents, ...listedDirs, ...gitDirs].map((dir) => [dir, readListing(dir)]));
  const sinceNs = await readFileSystemTime(options.clockDir);
  const clockOffset = Date.now() - performance.now();
  const hasDirectoryChanged = (dir: string) =>
    hasChangedSince(dir, sinceNs) && (!listings.has(dir) || listings.get(dir) !== readListing(dir));

  const entryLimit = options.maxEntries ?? maxEntries;
  const rules = { worktree, sinceNs, isIgnored, hasDirectoryChanged, entryLimit };
  let lastRecord: ScanRecord | undefined;
  const skipsSameEntries = ({ skippedEntries }: ScanRecord) =>
    skippedEntries.every(([dir, name]) => isIgnored(dir, name));

  /** A directory with an old ctime has the same entries as in the last scan, so no directory is listed again. */
  async function isUnchangedSinceLastScan(): Promise<boolean> {
    if (!lastRecord) return false;
    const record = lastRecord;
    return (
      (await record.parallelStat.isOlderThan(sinceNs)) &&
      skipsSameEntries(record) &&
      [...listings].every(([dir, listing]) => readListing(dir) === listing) &&
      (await new WorktreeScan(rules).findChangedPath([], record.externalPaths)) === undefined
    );
  }

  return {
    sinceNs,
    get lastScan() {
      return lastRecord;
    },
    adoptScan(record) {
      if (record && isDeepStrictEqual(record.listings, listings) && skipsSameEntries(record)) lastRecord = record;
      return lastRecord !== undefined;
    },
    async findChange() {
      if (Date.now() - performance.now() < clockOffset - 50)
        return { reason: 'stale', detail: 'the clock was set back' };
      if (await isUnchangedSinceLastScan()) return undefined;
      const scan = new WorktreeScan(rules);
      const changedPath = await scan.findChangedPath([worktree], [...gitDirs, ...inputPaths]);
      if (changedPath === entryLimitExceeded)
        return { reason: 'limit', detail: `the worktree has more than ${entryLimit} files` };
      if (changedPath !== undefined)
        return {
          reason: 'stale',
          detail: isWithin(changedPath, worktree) ? relative(worktree, changedPath) || '.' : changedPath,
        };
      const parallelStat = new ParallelStat(scan.paths.filter((path) => !listings.has(path)));
      lastRecord = { parallelStat, listings, skippedEntries: scan.skippedEntries, externalPaths: scan.externalPaths };
      return undefined;
    },
  };
}

/** One scan of every entry of a worktree, and of the targets of its symlinks. */
class WorktreeScan {
  /** The scanned paths inside the worktree. */
  readonly paths: string[] = [];
  readonly skippedEntries: [dir: string, name: string][] = [];
  /** The inputs and symlink targets outside the worktree. */
  readonly externalPaths = new Set<string>();
  readonly #rules: ScanRules;
  readonly #pendingDirs: string[] = [];
  #changedPath: string | undefined;

  constructor(rules: ScanRules) {
    this.#rules = rules;
  }

  async findChangedPath(
    roots: readonly string[],
    inputPaths: Iterable<string>,
  ): Promise<string | typeof entryLimitExceeded | undefined> {
    const { worktree, isIgnored, hasDirectoryChanged, entryLimit } = this.#rules;
    const yieldIfDue = createYielder();
    this.#pendingDirs.push(...roots);
    this.paths.push(...roots);
    let changedDir: string | undefined;
    let entryCount = 0;
    let path = worktree;
    try {
      for (path of inputPaths) this.#followExternalPath(path);
      for (const dir of this.#pendingDirs) {
        path = dir;
        const isInWorktree = isWithin(dir, worktree);
        for (const entry of readAccessibleEntries(dir)) {
          if (++entryCount > entryLimit) return entryLimitExceeded;
          const pendingYield = yieldIfDue();
          if (pendingYield) await pendingYield;
          if (isIgnored(dir, entry.name)) {
            this.skippedEntries.push([dir, entry.name]);
            continue;
          }
          path = dir + sep + entry.name;
          if (isInWorktree) this.paths.push(path);
          this.#visitEntry(path, entry);
          if (this.#changedPath) return this.#changedPath;
        }
        // The scan continues, because the path of a changed file is more informative than that of its directory.
        if (hasDirectoryChanged(dir)) changedDir ??= dir;
      }
    } catch {
      return path; // The entry was removed during the scan, or is unreadable.
    }
    return this.#changedPath ?? changedDir;
  }

  #visitEntry(path: string, entryType: Pick<Dirent, 'isDirectory' | 'isSymbolicLink'>): void {
    if (entryType.isDirectory()) this.#pendingDirs.push(path);
    else if (hasChangedSince(path, this.#rules.sinceNs)) this.#changedPath ??= path;
    else if (entryType.isSymbolicLink()) this.#followExternalPath(resolve(dirname(path), readlinkSync(path)));
  }

  /** Checks each component of `target`, a path outside the worktree, because any component may be a changed symlink. */
  #followExternalPath(target: string): void {
    const { worktree, sinceNs } = this.#rules;
    if (isWithin(target, worktree) || this.externalPaths.has(target)) return;
    this.externalPaths.add(target);
    const components: string[] = [];
    for (let component = target; component !== dirname(component); component = dirname(component))
      components.unshift(component);
    for (const component of components) {
      const stats = lstatSync(component, { throwIfNoEntry: false });
      if (!stats) {
        // If the entry was deleted during the run, the ctime of its parent has changed.
        if (hasChangedSince(dirname(component), sinceNs)) this.#changedPath ??= component;
        return;
      }
      if (stats.isSymbolicLink()) {
        if (hasChangedSince(component, sinceNs)) this.#changedPath ??= component;
        else
          this.#followExternalPath(resolve(dirname(component), readlinkSync(component), relative(component, target)));
        return;
      }
      if (component === target) this.#visitEntry(component, stats);
    }
  }
}

function readAccessibleEntries(dir: string): Dirent[] {
  try {
    return readdirSync(dir, { withFileTypes: true });
  } catch (error) {
    // A check cannot list a directory that the user cannot list, such as a database volume.
    if (getErrorCode(error) === 'EACCES') return [];
    throw error;
  }
}
