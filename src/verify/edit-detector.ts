import { execFile } from 'node:child_process';
import { lstatSync } from 'node:fs';
import { WorktreeWatcher } from '../host/worktrees.ts';

/** One save or patch produces several events. */
const debounceMs = 60;
/** The watcher reports a change within this time. */
const maxWatcherDelayMs = 600;
/** A file that changes this often between two calls is assumed to be written by a program, possibly a job. */
const maxReportsPerPath = 10;

/** Detects edits for a client that reports no calls. The edits only start and cancel jobs, and never validate one. */
export class EditDetector {
  readonly #worktree: string;
  readonly #onEdit: (paths: string[]) => void;
  readonly #watcher = new WorktreeWatcher((paths) => this.#addChangedPaths(paths));
  readonly #changedPaths = new Set<string>();
  readonly #reportCounts = new Map<string, number>();
  #timer: NodeJS.Timeout | undefined;
  #runningCheckCount = 0;
  #lastCheckEndTime = 0;

  constructor(worktree: string, onEdit: (paths: string[]) => void) {
    this.#worktree = worktree;
    this.#onEdit = onEdit;
    this.#watcher.watch(worktree);
  }

  /** Changes made while `runCheck` runs are not reported as edits. */
  async withCheckRunning<T>(runCheck: () => Promise<T>): Promise<T> {
    this.#runningCheckCount++;
    try {
      return await runCheck();
    } finally {
      this.#runningCheckCount--;
      this.#lastCheckEndTime = Date.now();
      this.#reportCounts.clear();
    }
  }

  close(): Promise<void> {
    clearTimeout(this.#timer);
    return this.#watcher.close();
  }

  #addChangedPaths(paths: readonly string[]): void {
    for (const path of paths) this.#changedPaths.add(path);
    this.#timer ??= setTimeout(() => this.#reportEdits(), debounceMs).unref();
  }

  async #reportEdits(): Promise<void> {
    this.#timer = undefined;
    const candidatePaths = [...this.#changedPaths].filter(
      (path) => (this.#reportCounts.get(path) ?? 0) < maxReportsPerPath,
    );
    this.#changedPaths.clear();
    const paths = await removeIgnoredPaths(
      this.#worktree,
      candidatePaths.filter((path) => this.#isEdit(path)),
    );
    const editedPaths = paths.filter((path) => this.#isEdit(path));
    for (const path of editedPaths) this.#reportCounts.set(path, (this.#reportCounts.get(path) ?? 0) + 1);
    if (editedPaths.length > 0) this.#onEdit(editedPaths);
  }

  #isEdit(path: string): boolean {
    if (this.#runningCheckCount > 0) return false;
    try {
      const stats = lstatSync(path);
      return !stats.isDirectory() && stats.ctimeMs > this.#lastCheckEndTime;
    } catch {
      return Date.now() - maxWatcherDelayMs > this.#lastCheckEndTime;
    }
  }
}

/** Returns all `paths` outside a repository. With `--no-index`, git runs no program that the repository configures. */
async function removeIgnoredPaths(worktree: string, paths: string[]): Promise<string[]> {
  if (paths.length === 0) return paths;
  const gitOutput = await new Promise<string>((resolve) => {
    const git = execFile('git', ['check-ignore', '--no-index', '-z', '--stdin'], { cwd: worktree }, (_, stdout) =>
      resolve(stdout),
    );
    git.stdin?.on('error', () => {}).end(paths.join('\0'));
  });
  const ignoredPaths = new Set(gitOutput.split('\0'));
  return paths.filter((path) => !ignoredPaths.has(path));
}
