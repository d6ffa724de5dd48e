import { chmodSync, chownSync, mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, relative } from 'node:path';
import { isWithin, readEntryStats, resolveDirectory } from '../../platform/files.ts';
import { findGitDirectories } from '../../platform/git.ts';
import { listMountPoints } from '../../platform/kernel-tables.ts';
import { type CheckSpec, JobFailureError } from '../runner.ts';
import { listToolchainRules } from '../toolchains.ts';

const maxLayers = 100;
const tempDirectories = ['/tmp', '/var/tmp'];
const maxTempSubdirectories = 24;
const directoryVariables = listToolchainRules('directoryVariables').flat();

/** A real directory that is mounted copy-on-write. The run's writes go to `upper`. */
export interface Layer {
  root: string;
  /** `root`, or an empty directory if `root` cannot be overlaid. Accessing a masked entry is a violation. */
  lower: string;
  upper: string;
  work: string;
}

export interface Layout {
  layers: Layer[];
  /**
   * Logs and self-validating caches that every run of a tool lists or rewrites. A read is no dependency, and a
   * conflicting write is dropped. Otherwise any two runs of npm or go would invalidate each other.
   */
  untrackedPaths: string[];
  /** Directories that are created in the overlay if they do not exist. Another run may create them concurrently. */
  precreatedDirs: string[];
}

/** Selects the directories that a check may write to, and creates their upper layers in `runDir`. */
export function createLayout(spec: CheckSpec, runDir: string): Layout {
  const { env, worktree, sandbox, check } = spec;
  const variableDirectories = directoryVariables.flatMap((name) => [env[name], sandbox?.env[name]]);
  const requestedPaths = [
    ...tempDirectories,
    ...variableDirectories,
    ...(sandbox?.writableDirectories ?? []),
    worktree,
    check.cwd,
    join(worktree, 'node_modules'),
    ...findGitDirectories(worktree),
  ];
  const directories = [
    ...new Set(requestedPaths.flatMap((path) => (path && isAbsolute(path) && resolveDirectory(path)) || [])),
  ];
  const mounts = listMountPoints();
  // AppImages and WSL create mounts in /tmp, which must stay writable and has too many subdirectories to overlay.
  const maskedRoots = tempDirectories.filter((dir) => directories.includes(dir) && containsMount(dir, mounts));
  const overlaidDirectories = directories.flatMap((dir) =>
    maskedRoots.includes(dir) ? listRecentSubdirectories(dir, mounts) : dir,
  );
  const roots = [
    ...maskedRoots,
    ...computeLayerRoots(overlaidDirectories, mounts, resolveDirectory(worktree) ?? worktree),
  ];
  if (roots.length > maxLayers)
    throw new JobFailureError({ reason: 'limit', detail: `${roots.length} layers exceed the limit of ${maxLayers}` });
  const layers = roots.map((root, index) => ({
    root,
    lower: maskedRoots.includes(root) ? join(runDir, `e${index}`) : root,
    upper: join(runDir, `u${index}`),
    work: join(runDir, `w${index}`),
  }));
  for (const { root, lower, work } of layers) {
    mkdirSync(work);
    if (lower !== root) mkdirSync(lower);
  }
  // An overlay cannot copy up another user's directory, so the ancestors of each writable directory are pre-created.
  for (const directory of [...roots, ...directories]) createUpperDirectory(layers, directory);

  const precreatedDirs: string[] = [];
  for (const { getPath, programs } of listToolchainRules('prepopulatedFile')) {
    const path = resolveExistingAncestors(getPath(env));
    const parent = dirname(path);
    // The tool would create a missing directory, unless the client's sandbox denies the write.
    if (!readEntryStats(parent) && (sandbox || !programs.test(basename(check.argv[0] ?? '')))) continue;
    const upper = createUpperDirectory(layers, parent);
    if (!upper) continue;
    writeFileSync(join(upper, basename(path)), '');
    precreatedDirs.push(parent);
  }
  const untrackedPaths = listToolchainRules('listUntrackedPaths').flatMap((listPaths) =>
    listPaths(env).map(resolveExistingAncestors),
  );
  return { layers, untrackedPaths, precreatedDirs };
}

/** Returns the fewest roots that cover `directories`. A shared layer allows renames between nested directories. */
function computeLayerRoots(directories: readonly string[], mounts: readonly string[], worktree: string): string[] {
  // An overlay cannot span a mount point, so a directory that contains one is replaced by its subdirectories.
  const splitAtMounts = (dir: string): string[] => {
    if (!containsMount(dir, mounts)) return [dir];
    return readdirSync(dir, { withFileTypes: true })
      .filter((entry) => entry.isDirectory())
      .map(({ name }) => join(dir, name))
      .filter((child) => !mounts.includes(child) || isWithin(child, worktree))
      .flatMap(splitAtMounts);
  };
  const roots: string[] = [];
  for (const dir of directories
    .filter((directory) => directory !== '/')
    .flatMap(splitAtMounts)
    .sort()) {
    // A btrfs subvolume is not a mount point, but a rename cannot cross its boundary.
    const enclosingRoot = roots.findLast((root) => isWithin(dir, root));
    if (enclosingRoot === undefined || readEntryStats(enclosingRoot)?.dev !== readEntryStats(dir)?.dev) roots.push(dir);
  }
  return roots;
}

function containsMount(dir: string, mounts: readonly string[]): boolean {
  return mounts.some((mount) => mount !== dir && isWithin(mount, dir));
}

/** Lists the user's most recently modified subdirectories of `dir`, where tools keep their caches. */
function listRecentSubdirectories(dir: string, mounts: readonly string[]): string[] {
  return readdirSync(dir, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(dir, name))
    .filter((path) => !mounts.some((mount) => isWithin(mount, path)))
    .map((path) => ({ path, stats: readEntryStats(path) }))
    .filter(({ stats }) => Number(stats?.uid) === process.getuid?.())
    .sort((a, b) => Number(b.stats?.mtimeMs) - Number(a.stats?.mtimeMs))
    .slice(0, maxTempSubdirectories)
    .map(({ path }) => path);
}

/** Creates `dir` and its ancestors in the upper layer that covers `dir`, and returns the upper path. */
function createUpperDirectory(layers: readonly Layer[], dir: string): string | undefined {
  const layer = layers.findLast(({ root }) => isWithin(dir, root));
  if (!layer) return undefined;
  const upper = join(layer.upper, relative(layer.root, dir));
  if (readEntryStats(upper)) return upper;
  if (dir !== layer.root) createUpperDirectory(layers, dirname(dir));
  mkdirSync(upper);
  const realStats = statSync(dir, { throwIfNoEntry: false });
  if (realStats && process.getuid?.() === 0) chownSync(upper, realStats.uid, realStats.gid);
  if (realStats) chmodSync(upper, realStats.mode);
  return upper;
}

/** Resolves the symlinks in `path`, which need not exist. */
function resolveExistingAncestors(path: string): string {
  return (
    resolveDirectory(path) ??
    (path === dirname(path) ? path : join(resolveExistingAncestors(dirname(path)), basename(path)))
  );
}
