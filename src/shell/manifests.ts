import { type Dirent, existsSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parse as parseJsonc } from 'jsonc-parser';
import { parse as parseToml } from 'smol-toml';
import { listDirectoryEntries } from '../platform/files.ts';
import { toObject } from '../util/json.ts';

const maxManifestBytes = 4 * 2 ** 20;
const maxDirectoriesPerLevel = 2000;

/** A script, target or recipe. */
export interface ManifestTask {
  /** Shell lines. */
  lines: string[];
  /** The tasks of the same manifest that run with this task. */
  dependencies: string[];
}

export type TaskTable = Map<string, ManifestTask>;

/** Returns the text of the first readable file among `names` in `dir`. */
export function readManifest(dir: string, ...names: string[]): string | undefined {
  for (const name of names) {
    try {
      const stats = statSync(join(dir, name));
      if (!stats.isFile() || stats.size > maxManifestBytes) continue;
      return new TextDecoder().decode(readFileSync(join(dir, name)));
    } catch {
      // An unreadable manifest defines no checks.
    }
  }
  return undefined;
}

export function readJsonManifest(dir: string, name: string): unknown {
  return parseJsonc(readManifest(dir, name) ?? '');
}

export function readTomlManifest(dir: string, ...names: string[]): unknown {
  try {
    return parseToml(readManifest(dir, ...names) ?? '');
  } catch {
    return undefined;
  }
}

/** Returns the value at the path `keys` in parsed `data` of any shape. */
export function getNestedValue(data: unknown, ...keys: string[]): unknown {
  return keys.reduce((value, key) => listObjectEntries(value).find(([name]) => name === key)?.[1], data);
}

function listObjectEntries(data: unknown): [string, unknown][] {
  return Object.entries(toObject(data));
}

export function toStringList(data: unknown): string[] {
  return [data].flat().filter((value) => typeof value === 'string');
}

/** Yields `dir` and its ancestors, up to the root of the repository. */
export function* listAncestorDirectories(dir: string): Generator<string> {
  for (let currentDir = dir; ; currentDir = dirname(currentDir)) {
    yield currentDir;
    if (currentDir === dirname(currentDir) || hasAnyFile(currentDir, '.git')) return;
  }
}

export function hasAnyFile(dir: string, ...names: string[]): boolean {
  return names.some((name) => existsSync(join(dir, name)));
}

/** Returns the packages of the monorepo around `dir`: directories with a package.json, up to three levels deep. */
export function listMonorepoPackages(dir: string): string[] {
  const root =
    [...listAncestorDirectories(dir)].findLast((currentDir) => hasAnyFile(currentDir, 'package.json')) ?? dir;
  const packages = [root];
  let levelDirectories = [root];
  for (let depth = 0; depth < 3; depth++) {
    const directories = levelDirectories
      .flatMap((currentDir) =>
        listDirectoryEntries(currentDir)
          .filter(isSourceDirectory)
          .map(({ name }) => join(currentDir, name)),
      )
      .slice(0, maxDirectoriesPerLevel);
    levelDirectories = [];
    for (const directory of directories)
      (hasAnyFile(directory, 'package.json') ? packages : levelDirectories).push(directory);
  }
  return packages;
}

function isSourceDirectory(entry: Dirent): boolean {
  return entry.isDirectory() && !/^(\.|node_modules$)/.test(entry.name);
}

/** Returns the tasks of `runner` in `dir` itself, or `undefined` if `dir` has no manifest for `runner`. */
export function readTasks(dir: string, runner: string): TaskTable | undefined {
  switch (runner) {
    case 'make':
      return parseRecipes(
        readManifest(dir, 'GNUmakefile', 'makefile', 'Makefile'),
        /^([^\s:=#][^:=#]*)::?(?![:=])(.*)$/,
      );
    case 'just':
      return parseRecipes(readManifest(dir, 'justfile', 'Justfile', '.justfile'), /^@?([\w-]+)(?: [^:]*)?:(?!=)(.*)$/);
    case 'mise':
      return readMiseTasks(dir);
    default:
      return /^(npm|pnpm|yarn|bun|node|turbo|nx|lerna|run-[sp]|npm-run-all)$/.test(runner)
        ? readPackageScripts(dir)
        : undefined;
  }
}

function readPackageScripts(dir: string): TaskTable | undefined {
  const manifest = readJsonManifest(dir, 'package.json');
  if (manifest === undefined) return undefined;
  return new Map(
    listObjectEntries(getNestedValue(manifest, 'scripts')).map(([name, body]) => [
      name,
      { lines: toStringList(body), dependencies: [`pre${name}`, `post${name}`] },
    ]),
  );
}

function readMiseTasks(dir: string): TaskTable | undefined {
  const manifest = readTomlManifest(dir, 'mise.toml', '.mise.toml', '.config/mise.toml', '.config/mise/config.toml');
  const tasks = getNestedValue(manifest, 'tasks');
  if (tasks === undefined) return undefined;
  return new Map(
    listObjectEntries(tasks).map(([name, task]) => [
      name,
      {
        lines: toStringList(getNestedValue(task, 'run') ?? task),
        dependencies: ['depends', 'depends_post'].flatMap((key) => toStringList(getNestedValue(task, key))),
      },
    ]),
  );
}

/** Parses a Makefile or a justfile. Both consist of `names: dependencies` headers followed by indented lines. */
function parseRecipes(text: string | undefined, headerPattern: RegExp): TaskTable | undefined {
  if (text === undefined) return undefined;
  const tasks: TaskTable = new Map();
  const variables = new Map<string, string>();
  const expandVariables = (line: string) =>
    line.replace(/\$[({](\w+)[)}]|\{\{ *(\w+) *\}\}/g, (_, makeVariable?: string, justVariable?: string) => {
      const name = makeVariable ?? justVariable ?? '';
      return name === 'MAKE' ? 'make' : (variables.get(name) ?? '');
    });
  let currentTasks: ManifestTask[] = [];
  for (const line of text.replace(/\\\r?\n/g, ' ').split(/\r?\n/)) {
    const [, variable, value = ''] = line.match(/^(?:export +)?(\w+)\s*[:?]*=\s*(.*)$/) ?? [];
    const [, names, rest = ''] = line.match(headerPattern) ?? [];
    if (variable) {
      variables.set(variable, expandVariables(value.replace(/^(["'])(.*)\1$/, '$2')).slice(0, 4096));
    } else if (names) {
      const [dependencyText = '', ...inlineCommands] = rest.replace(/#.*/, '').split(';');
      currentTasks = names
        .trim()
        .split(/\s+/)
        .map((name) => {
          const task = tasks.getOrInsertComputed(name, () => ({ lines: [], dependencies: [] }));
          task.dependencies = task.dependencies.concat(expandVariables(dependencyText).match(/[\w./-]+/g) ?? []);
          task.lines.push(inlineCommands.join(';'));
          return task;
        });
    } else if (/^\s/.test(line)) {
      for (const task of currentTasks) task.lines.push(line.replace(/^[\s@+-]+/, ''));
    }
  }
  for (const task of tasks.values()) task.lines = task.lines.filter(Boolean).map(expandVariables);
  return tasks;
}
