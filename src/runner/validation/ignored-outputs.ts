// The writer of a file in the worktree is unknown, so a change is ignored only where the writer cannot matter: in a
// cache that its tool validates against the sources, or in a report that tests write and never read.

import { existsSync, rmSync, statSync } from 'node:fs';
import { join, sep } from 'node:path';
import { hasChangedSince, listDirectoryEntries, listDirectoryNames } from '../../platform/files.ts';
import { createYielder } from '../../util/async.ts';
import { createToolchainPattern, listToolchainRules } from '../toolchains.ts';
import { maxEntries } from './snapshot.ts';

const cacheName = createToolchainPattern('caches');
const reportName = createToolchainPattern('reports');
const manifestName = createToolchainPattern('manifests');
const dependencyDirectoryName = createToolchainPattern('dependencyDirectories');
const nestedCaches = listToolchainRules('nestedCaches')
  .flatMap((rule) => Object.entries(rule))
  .map(([parent, name]) => ({ parentSuffix: join(sep, parent), name }));
const sourceFileName = /\.([cm]?[jt]sx?|py|go|rs|rb|java|sh)$/;
/** The scripts of Istanbul's HTML report. */
const reportScriptName = /^(prettify|sorter|block-navigation)\.js$/;

/** The directories of a worktree in which checks are likely to write. */
export interface ProjectLayout {
  /** Directories that contain a manifest. */
  packageDirs: string[];
  /** Directories that contain Python sources. */
  pythonDirs: string[];
}

/** Returns a predicate that tests whether a directory entry is a cache, for a check that runs `programs`. */
export function createCachePredicate(programs: readonly string[]): (dir: string, name: string) => boolean {
  const buildDirectories = listToolchainRules('buildDirectory').filter(({ program }) => programs.includes(program));
  return (dir, name) =>
    cacheName.test(name) ||
    nestedCaches.some((cache) => dir.endsWith(cache.parentSuffix) && cache.name.test(name)) ||
    buildDirectories.some(
      (rule) =>
        (rule.temporaryName?.test(name) && isNewBuildDirectory(dir, name)) ||
        (rule.name.test(name) && listDirectoryNames(dir).some((sibling) => rule.sibling.test(sibling))),
    );
}

/** Distinguishes a build directory under its temporary name from a source directory whose name has the same form. */
function isNewBuildDirectory(dir: string, name: string): boolean {
  const stats = statSync(join(dir, name), { throwIfNoEntry: false });
  return (
    !stats || (stats.isDirectory() && listDirectoryNames(join(dir, name)).every((entry) => entry === 'CACHEDIR.TAG'))
  );
}

/** Reports are in a package root. An entry of the same name elsewhere is a fixture or a source directory. */
export function isReport(dir: string, name: string, packageDirs: ReadonlySet<string>): boolean {
  if (!packageDirs.has(dir) || !reportName.test(name)) return false;
  if (name !== 'coverage' || !existsSync(join(dir, name))) return true;
  const names = listDirectoryNames(join(dir, name));
  const isOutput = (entry: string) =>
    /^(\.?tmp.*|lcov.*|coverage-.*\.json|(clover|cobertura.*)\.xml|base\.css)$/.test(entry);
  const isSource = (entry: string) => sourceFileName.test(entry) && !reportScriptName.test(entry);
  return names.length === 0 || (names.some(isOutput) && !names.some(isSource));
}

/** Scans only the project's source directories, which is much faster than the scan of a snapshot. */
export async function scanProjectLayout(worktree: string): Promise<ProjectLayout> {
  const layout: ProjectLayout = { packageDirs: [], pythonDirs: [] };
  const dirs = [worktree];
  let entryCount = 0;
  const yieldIfDue = createYielder();
  for (const dir of dirs) {
    await yieldIfDue();
    const entries = listDirectoryEntries(dir);
    entryCount += entries.length;
    if (entryCount > maxEntries) break;
    if (entries.some(({ name }) => manifestName.test(name))) layout.packageDirs.push(dir);
    if (entries.some(({ name }) => name.endsWith('.py'))) layout.pythonDirs.push(dir);
    for (const entry of entries) {
      if (entry.isDirectory() && !entry.name.startsWith('.') && !dependencyDirectoryName.test(entry.name))
        dirs.push(join(dir, entry.name));
    }
  }
  return layout;
}

/**
 * Deletes the mtime-validated cache files that an unserved run wrote, because they could mislead the real call.
 * Python accepts bytecode if the source has the same size and mtime in seconds, so a second edit within that second
 * would go undetected. The other caches are wrong only if a source changed during the run (`wasValidAtExit` is false).
 */
export function removeMtimeCaches(
  { packageDirs, pythonDirs }: ProjectLayout,
  sinceNs: bigint,
  wasValidAtExit: boolean,
): void {
  const listMatchingFiles = (dir: string, pattern: RegExp, recursive = false) =>
    listDirectoryEntries(dir, recursive).flatMap(({ parentPath, name }) =>
      pattern.test(name) ? join(parentPath, name) : [],
    );
  const bytecodeFiles = pythonDirs.flatMap((dir) => listMatchingFiles(join(dir, '__pycache__'), /\.pyc$/));
  const mtimeCaches = (wasValidAtExit ? [] : packageDirs).flatMap((packageDir) =>
    listToolchainRules('mtimeCaches').flatMap(({ directories, name, recursive }) =>
      directories.flatMap((dir) => listMatchingFiles(join(packageDir, dir), name, recursive)),
    ),
  );
  for (const file of [...bytecodeFiles, ...mtimeCaches]) {
    try {
      if (hasChangedSince(file, sinceNs)) rmSync(file);
    } catch {
      // The file is already deleted.
    }
  }
}
