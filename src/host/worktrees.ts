import { homedir } from 'node:os';
import { dirname } from 'node:path';
import type { AsyncSubscription } from '@parcel/watcher';
import { isWithin } from '../platform/files.ts';
import { findWorkspace, findWorktree } from '../platform/git.ts';
import { BoundedMap } from '../util/collections.ts';

const maxCachedPaths = 10_000;
const maxReportedPaths = 200;
/** Large, and seldom edited. Validation at lookup time still detects changes in these directories. */
const unwatchedPatterns = ['.git', 'node_modules', '.venv', 'target'].flatMap((name) => [name, `**/${name}/**`]);

/** Maps paths to the worktrees of the workspace in which a session was launched. */
export class WorktreeResolver {
  readonly workspace: string;
  readonly #launchWorktree: string;
  readonly #worktreesByPath = new BoundedMap<string, string | undefined>(maxCachedPaths);

  constructor(cwd: string) {
    this.workspace = findWorkspace(cwd);
    this.#launchWorktree = findWorktree(cwd) ?? cwd;
  }

  /** A submodule, or a repository cloned into a worktree, counts as part of that worktree. */
  findWorktree(path: string): string | undefined {
    if (!this.#worktreesByPath.has(path)) this.#worktreesByPath.set(path, this.#searchAncestors(path));
    return this.#worktreesByPath.get(path);
  }

  /** Whether `dir` is in the workspace and not in a nested repository, to which the workspace's grants do not apply. */
  isInWorkspaceRepository(dir: string): boolean {
    const worktree = this.findWorktree(dir);
    return worktree !== undefined && (findWorktree(dir) ?? worktree) === worktree;
  }

  #searchAncestors(path: string): string | undefined {
    let worktree = findWorktree(path);
    while (worktree) {
      if (findWorkspace(worktree) === this.workspace) return worktree;
      worktree = worktree === dirname(worktree) ? undefined : findWorktree(dirname(worktree));
    }
    return isWithin(path, this.#launchWorktree) ? this.#launchWorktree : undefined;
  }
}

/** Reports file changes in worktrees. The reports only cancel and restart jobs, so lost events are harmless. */
export class WorktreeWatcher {
  readonly #onChange: (paths: string[]) => void;
  readonly #subscriptions = new Map<string, Promise<AsyncSubscription | undefined>>();

  constructor(onChange: (paths: string[]) => void) {
    this.#onChange = onChange;
  }

  watch(worktree: string): void {
    if (this.#subscriptions.has(worktree) || isWithin(homedir(), worktree)) return;
    const onEvents = (_error: Error | null, events: { path: string }[] = []) =>
      this.#onChange(events.slice(0, maxReportedPaths).map(({ path }) => path));
    const backend = process.platform === 'linux' ? 'inotify' : 'fs-events';
    const subscription = import('@parcel/watcher')
      .then(({ default: watcher }) => watcher.subscribe(worktree, onEvents, { ignore: unwatchedPatterns, backend }))
      .catch(() => undefined);
    this.#subscriptions.set(worktree, subscription);
  }

  async close(): Promise<void> {
    for (const subscription of this.#subscriptions.values()) await (await subscription)?.unsubscribe().catch(() => {});
    this.#subscriptions.clear();
  }
}
