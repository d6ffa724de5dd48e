import { hash } from 'node:crypto';
import { existsSync, lstatSync, readFileSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';

/** Returns the root of the git worktree that contains `path`, if any. */
export function findWorktree(path: string): string | undefined {
  for (let dir = path; ; dir = dirname(dir)) {
    // An empty `.git` is not a repository: a client's sandbox leaves such placeholders, also in /tmp.
    if (existsSync(join(dir, '.git', 'HEAD')) || isFile(join(dir, '.git'))) return dir;
    if (dir === dirname(dir)) return undefined;
  }
}

function isFile(path: string): boolean {
  return existsSync(path) && statSync(path).isFile();
}

/** Returns the main worktree of the repository that contains `dir`, or `dir` outside git. */
export function findWorkspace(dir: string): string {
  const worktree = findWorktree(dir);
  if (!worktree) return dir;
  const [gitDir, commonDir] = findGitDirectories(worktree);
  if (!gitDir || !commonDir) return worktree;
  try {
    // A repository can forge its `.git` file to obtain another workspace's grants, but not the back reference.
    if (resolve(gitDir, readFileSync(join(gitDir, 'gitdir'), 'utf8').trim()) !== join(worktree, '.git'))
      return worktree;
  } catch {
    return worktree;
  }
  return basename(commonDir) === '.git' ? dirname(commonDir) : commonDir;
}

/** Returns a short, stable file name for the `identity` of a workspace, server or session. */
export function toHashedFileName(identity: string): string {
  return hash('sha256', identity).slice(0, 16);
}

/** Returns the git directory of `worktree`, followed by the common directory if `worktree` is a linked worktree. */
export function findGitDirectories(worktree: string): string[] {
  const dotGit = join(worktree, '.git');
  const dirs: string[] = [];
  try {
    if (lstatSync(dotGit).isDirectory()) return [dotGit];
    const gitDir = resolve(worktree, readFileSync(dotGit, 'utf8').replace('gitdir:', '').trim());
    dirs.push(gitDir);
    dirs.push(resolve(gitDir, readFileSync(join(gitDir, 'commondir'), 'utf8').trim()));
  } catch {
    // `worktree` is not a repository, or is a submodule, which has no common directory.
  }
  return dirs;
}
