import { existsSync, type FSWatcher, statSync, watch } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import type { Failure } from '../../engine/failure.ts';
import { isWithin } from '../../platform/files.ts';
import { findGitDirectories } from '../../platform/git.ts';
import { invokesExcludedCommand } from '../../shell/task-bodies.ts';
import type { CheckSpec } from '../runner.ts';
import { listToolchainRules } from '../toolchains.ts';
import {
  createCachePredicate,
  isReport,
  type ProjectLayout,
  removeMtimeCaches,
  scanProjectLayout,
} from './ignored-outputs.ts';
import { createSnapshot, type SnapshotOptions, type WorktreeSnapshot } from './snapshot.ts';

/** A new cache in a directory beyond this limit makes the run stale. The next run finds the cache already there. */
const maxWatchedDirs = 500;

type IgnorePredicate = NonNullable<SnapshotOptions['isIgnored']>;

/**
 * Detects changes to the worktree of an in-place run. Caches and reports may change while the command runs. Afterwards
 * only caches may change, because the reports are part of the result.
 */
export class WorktreeValidator {
  /** The duration of the scan after the command exited. */
  scanMs = 0;
  readonly #options: SnapshotOptions;
  readonly #layout: ProjectLayout;
  readonly #watcher: TransientEntryWatcher;
  readonly #startSnapshot: WorktreeSnapshot;
  #exitSnapshot: WorktreeSnapshot | undefined;

  /** Call before the command starts. `jobDir` is the job's private directory, below `stateDir`. */
  static async create(spec: CheckSpec, stateDir: string, jobDir: string): Promise<WorktreeValidator> {
    const { worktree, check } = spec;
    const layout = await scanProjectLayout(worktree);
    layout.packageDirs = [...new Set([worktree, check.cwd, ...layout.packageDirs])];
    const packageDirs = new Set(layout.packageDirs);
    const excludedPaths = [stateDir, ...(spec.sandbox?.excludedPaths ?? [])].filter((path) => isWithin(path, worktree));
    const isCache = createCachePredicate(listInvokedPrograms(spec));
    const isIgnoredOutput: IgnorePredicate = (dir, name) =>
      isCache(dir, name) || (check.class === 'test' && isReport(dir, name, packageDirs));
    const watcher = new TransientEntryWatcher(
      [...excludedPaths.map((path) => dirname(path)), ...listCacheParents(layout)].slice(0, maxWatchedDirs),
      (dir, name) => isIgnoredOutput(dir, name) || excludedPaths.includes(join(dir, name)),
    );
    try {
      const inputPaths = listArgumentFiles(spec);
      const options = {
        worktree,
        clockDir: selectClockDirectory(worktree, jobDir),
        excludedPaths,
        listedDirs: watcher.dirs,
        inputPaths,
        isIgnored: isCache,
      };
      return new WorktreeValidator(
        options,
        layout,
        watcher,
        await createSnapshot({ ...options, isIgnored: isIgnoredOutput }),
      );
    } catch (error) {
      watcher.close();
      throw error;
    }
  }

  private constructor(
    options: SnapshotOptions,
    layout: ProjectLayout,
    watcher: TransientEntryWatcher,
    startSnapshot: WorktreeSnapshot,
  ) {
    this.#options = options;
    this.#layout = layout;
    this.#watcher = watcher;
    this.#startSnapshot = startSnapshot;
  }

  async findChange(): Promise<Failure | undefined> {
    if (this.#exitSnapshot) return this.#exitSnapshot.findChange();
    const change = await this.#startSnapshot.findChange();
    const transientPath = this.#watcher.findTransientEntry();
    return (
      change ??
      (transientPath ? { reason: 'stale', detail: relative(this.#options.worktree, transientPath) } : undefined)
    );
  }

  /** Call after the command has exited. The second snapshot precedes the scan of the first, so that they overlap. */
  async finish(isJoined: boolean): Promise<Failure | undefined> {
    const exitSnapshot = await createSnapshot(this.#options);
    const startedAt = performance.now();
    const change = await this.findChange();
    this.scanMs = performance.now() - startedAt;
    this.#watcher.close();
    if (change) return change;
    this.#exitSnapshot = exitSnapshot;
    // Every scan after the first is faster. The scan above counts as the first, unless it skipped reports.
    if (!exitSnapshot.adoptScan(this.#startSnapshot.lastScan) && !isJoined) void exitSnapshot.findChange();
    return undefined;
  }

  /** Call once every process of the job has exited. */
  close(isServed: boolean): void {
    this.#watcher.close();
    if (!isServed) removeMtimeCaches(this.#layout, this.#startSnapshot.sinceNs, this.#exitSnapshot !== undefined);
  }
}

/** Detects entries that are created and removed again, which a directory listing cannot show. */
class TransientEntryWatcher {
  /** The directories that are being watched. */
  readonly dirs: string[] = [];
  readonly #watchers: FSWatcher[] = [];
  readonly #renamedPaths = new Set<string>();

  constructor(dirs: readonly string[], isIgnored: IgnorePredicate) {
    for (const dir of new Set(dirs)) {
      try {
        const watcher = watch(dir, { persistent: false }, (event, name) => {
          if (event === 'rename' && name && !isIgnored(dir, name)) this.#renamedPaths.add(join(dir, name));
        });
        this.#watchers.push(watcher.on('error', () => {}));
        this.dirs.push(dir);
      } catch {
        // The directory is missing, or the watch limit is reached. Any change to the directory then makes the run stale.
      }
    }
  }

  /** Returns an entry that was created and no longer exists. The scan checks the entries that still exist. */
  findTransientEntry(): string | undefined {
    return [...this.#renamedPaths].find((path) => !existsSync(path));
  }

  close(): void {
    for (const watcher of this.#watchers) watcher.close();
  }
}

/** Lists the directories in which a cache or a report may be created. */
function listCacheParents({ packageDirs, pythonDirs }: ProjectLayout): string[] {
  const relativePaths = ['', ...listToolchainRules('nestedCaches').flatMap(Object.keys)];
  return [
    ...packageDirs.flatMap((dir) => relativePaths.map((path) => join(dir, path))).filter((dir) => existsSync(dir)),
    ...pythonDirs.filter((dir) => !existsSync(join(dir, '__pycache__'))),
  ];
}

/** A worktree on a container or network mount uses another machine's clock, so prefer a directory on its device. */
function selectClockDirectory(worktree: string, jobDir: string): string {
  const { dev } = statSync(worktree);
  return (
    [jobDir, ...findGitDirectories(worktree)].find((dir) => statSync(dir, { throwIfNoEntry: false })?.dev === dev) ??
    jobDir
  );
}

/** Lists the programs that a check runs according to its manifests. For example, `make test` may run cargo. */
function listInvokedPrograms({ check }: CheckSpec): string[] {
  const programs = new Set<string>();
  invokesExcludedCommand(check.argv, check.cwd, (program) => programs.add(program));
  return [...programs];
}

/** Lists the files named in `check.argv`, such as a script or a config file outside the worktree. */
function listArgumentFiles({ check }: CheckSpec): string[] {
  return check.argv
    .map((argument) => resolve(check.cwd, argument.replace(/^-[\w-]+=/, '')))
    .filter((path) => existsSync(path) && statSync(path).isFile());
}
