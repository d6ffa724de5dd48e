import { mkdirSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { createTempDirectory, type Scope, writeFiles } from './files.ts';

/** A temporary user: a home, a git project, a state directory, and the complete environment of a client. */
export interface Fixture {
  root: string;
  project: string;
  home: string;
  state: string;
  /** Replaces the system's temporary directory, so that tests can detect leaked files. */
  tmp: string;
  env: Record<string, string>;
}

export function createFixture(scope: Scope, files: Record<string, string> = {}): Fixture {
  const root = createTempDirectory(scope);
  const createDirectory = (name: string) => {
    mkdirSync(join(root, name));
    return join(root, name);
  };
  const [project, home, state, tmp] = [
    createDirectory('project'),
    createDirectory('home'),
    createDirectory('state'),
    createDirectory('tmp'),
  ];
  // The entries that git and Claude Code's sandbox expect in a repository, so that a fixture does not need git.
  for (const name of ['hooks', 'objects', 'refs']) mkdirSync(join(project, '.git', name), { recursive: true });
  writeFiles(project, { '.git/HEAD': 'ref: refs/heads/main\n', '.git/config': '', ...files });
  const env = {
    PATH: process.env.PATH ?? '',
    HOME: home,
    TMPDIR: tmp,
    SPECULATE_STATE_DIR: state,
    LANG: 'C.UTF-8',
    npm_config_update_notifier: 'false',
  };
  return { root, project, home, state, tmp, env };
}

/** Other tests keep the CPUs busy, so a job at low priority might never finish. */
export function disableLowPriority({ home }: Fixture): void {
  writeFiles(home, { '.config/speculate/config.jsonc': '{ "checks": { "lowPriority": false } }' });
}

/** Returns the content of every file below `dir`, except in `.git`, by relative path. */
export function readFiles(dir: string): Record<string, string> {
  const paths = readdirSync(dir, { recursive: true, encoding: 'utf8' })
    .filter((path) => !/(^|\/)\.git(\/|$)/.test(path))
    .map((path) => join(dir, path))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
  return Object.fromEntries(paths.map((path) => [relative(dir, path), readFileSync(path, 'utf8')]));
}
