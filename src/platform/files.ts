import {
  type BigIntStats,
  type Dirent,
  lstatSync,
  mkdirSync,
  readdirSync,
  realpathSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { chmod, readdir, rm } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { setTimeout } from 'node:timers/promises';

/** Whether `path` is `dir` or a descendant of `dir`. Both paths must be absolute and normalised. */
export function isWithin(path: string, dir: string): boolean {
  return path === dir || path.startsWith(dir.endsWith(sep) ? dir : dir + sep);
}

/** Whether two absolute paths resolve to the same directory. */
export function isSameDirectory(firstPath: string, secondPath: string): boolean {
  try {
    return firstPath === secondPath || realpathSync.native(firstPath) === realpathSync.native(secondPath);
  } catch {
    return false;
  }
}

/** Returns a string that changes when one of `files` is written, replaced, created or removed. */
export function computeFileFingerprint(files: readonly string[]): string {
  return files
    .map((file) => statSync(file, { throwIfNoEntry: false }))
    .map((stats) => `${stats?.ino}:${stats?.size}:${stats?.ctimeMs}`)
    .join();
}

/** Creates the directory `join(...parts)` and its missing parents with mode 0700, and returns its path. */
export function createPrivateDirectory(...parts: string[]): string {
  const dir = join(...parts);
  mkdirSync(dir, { recursive: true, mode: 0o700 });
  return dir;
}

/** Returns the entries of `dir`, or an empty array if `dir` cannot be read. */
export function listDirectoryEntries(dir: string, recursive = false): Dirent[] {
  try {
    return readdirSync(dir, { withFileTypes: true, recursive });
  } catch {
    return [];
  }
}

export function listDirectoryNames(dir: string): string[] {
  return listDirectoryEntries(dir).map(({ name }) => name);
}

/** Returns the sorted paths of the entries of `dir` whose names match `pattern`. */
export function listMatchingPaths(dir: string, pattern: RegExp): string[] {
  const names = listDirectoryNames(dir).filter((name) => pattern.test(name));
  return names.sort().map((name) => join(dir, name));
}

const secondNs = 1_000_000_000n;

/** Returns a ctime, in nanoseconds, that is later than every earlier change on the file system of `dir`. */
export async function readFileSystemTime(dir: string): Promise<bigint> {
  const file = join(dir, `speculate-${crypto.randomUUID()}.lock`);
  const touchFile = () => {
    writeFileSync(file, '.');
    return lstatSync(file, { bigint: true }).ctimeNs;
  };
  try {
    // The clock ticks every few milliseconds, and the edit that triggered the job may be in the current tick.
    const initialCtimeNs = touchFile();
    for (let attempt = 0; attempt < 20 && touchFile() === initialCtimeNs; attempt++) await setTimeout(1);
    return touchFile();
  } finally {
    rmSync(file, { force: true });
  }
}

/** Whether the ctime of `path` is at or after `sinceNs`. Throws if `path` does not exist. */
export function hasChangedSince(path: string, sinceNs: bigint): boolean {
  return isAtOrAfter(lstatSync(path, { bigint: true }).ctimeNs, sinceNs);
}

export function isAtOrAfter(ctimeNs: bigint, sinceNs: bigint): boolean {
  // A file system with a resolution of one second (HFS+) or two (FAT) rounds a later change down.
  return (ctimeNs % secondNs === 0n ? ctimeNs + 2n * secondNs : ctimeNs) >= sinceNs;
}

/** Returns the lstat(2) result of `path`, or `undefined` if `path` is absent or inaccessible. */
export function readEntryStats(path: string): BigIntStats | undefined {
  try {
    return lstatSync(path, { bigint: true, throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

/** Returns the real path of `path`, or `undefined` if `path` is not a directory. */
export function resolveDirectory(path: string): string | undefined {
  return readEntryStats(`${path}/.`) ? realpathSync.native(path) : undefined;
}

/** Yields every path below `dir`, parents first, without following symlinks. */
export function* listDescendantPaths(dir: string): Generator<string> {
  for (const entry of readdirSync(dir, { withFileTypes: true })) {
    const path = join(dir, entry.name);
    yield path;
    if (entry.isDirectory()) yield* listDescendantPaths(path);
  }
}

/** Deletes `dir` recursively, including read-only subdirectories. Does nothing if `dir` is absent. */
export async function removeDirectory(dir: string): Promise<void> {
  if (!readEntryStats(dir)) return;
  await makeAccessible(dir);
  await rm(dir, { recursive: true, force: true, maxRetries: 3 });
}

/** The overlay's work directory has mode 0, and a check may leave read-only directories. */
async function makeAccessible(dir: string): Promise<void> {
  await chmod(dir, 0o700);
  for (const entry of await readdir(dir, { withFileTypes: true })) {
    if (entry.isDirectory()) await makeAccessible(join(dir, entry.name));
  }
}
