import { resolve } from 'node:path';
import { matchesAnyPattern } from '../engine/settings.ts';
import { quoteWord } from '../util/text.ts';
import { type Invocation, parseInvocation } from './invocation.ts';
import {
  getNestedValue,
  listAncestorDirectories,
  listMonorepoPackages,
  readJsonManifest,
  readTasks,
  type TaskTable,
} from './manifests.ts';
import { classifyInvocation } from './role.ts';
import { parseSimpleCommands } from './simple-commands.ts';
import { isFlag, listOperands } from './words.ts';

/** A command that reaches more tasks than this is excluded. */
const maxVisitedTasks = 20_000;

interface QueuedCommand {
  argv: readonly string[];
  dir: string;
}

/** Whether `argv`, or any task that `argv` invokes, is a watcher, a server, a deployment, an installer or a fixer. */
export function invokesExcludedCommand(argv: readonly string[], dir: string, onTool?: (tool: string) => void): boolean {
  const manifests = new Map<string, TaskTable | undefined>();
  const visitedTaskKeys = new Set<string>();
  const commands: QueuedCommand[] = [{ argv, dir }];

  function readCachedTasks(taskDir: string, runner: string): TaskTable | undefined {
    const key = `${runner} ${taskDir}`;
    if (!manifests.has(key)) manifests.set(key, readTasks(taskDir, runner));
    return manifests.get(key);
  }

  function addTasks(invocation: Invocation, taskDir: string): void {
    const tasks: TaskTable = readCachedTasks(taskDir, invocation.tool) ?? new Map();
    const requestedNames = listRequestedTasks(tasks, invocation);
    // `names` grows during iteration, as `commands` does.
    const names = new Set(requestedNames);
    for (const name of names) {
      const task = tasks.get(name);
      const flags = requestedNames.includes(name) ? formatForwardedFlags(invocation) : '';
      const key = [taskDir, invocation.tool, name, flags].join('\0');
      if (!task || visitedTaskKeys.has(key)) continue;
      visitedTaskKeys.add(key);
      for (const line of task.lines) addLineCommands(line + flags, taskDir);
      for (const dependency of task.dependencies) names.add(dependency);
    }
  }

  function addLineCommands(line: string, taskDir: string): void {
    // A recipe line may be an incomplete shell construct, whose words still identify a watcher or a fixer.
    const simpleCommands = parseSimpleCommands(line, taskDir) ?? [{ argv: line.trim().split(/\s+/), cwd: taskDir }];
    for (const simpleCommand of simpleCommands)
      commands.push({ argv: simpleCommand.argv, dir: simpleCommand.cwd ?? taskDir });
  }

  for (const command of commands) {
    const invocation = parseInvocation(command.argv);
    const { tool, args, tasks, isMonorepoCommand } = invocation;
    onTool?.(tool);
    const role = classifyInvocation(invocation);
    if (
      role === 'watch-or-deploy' ||
      role === 'fixer' ||
      role === 'installer' ||
      visitedTaskKeys.size > maxVisitedTasks
    )
      return true;
    const workingDir = resolve(command.dir, invocation.dir ?? '.');
    if (tool === 'concurrently' || (/^(ba|z)?sh$/.test(tool) && args[0] === '-c')) {
      for (const line of listOperands(args))
        addLineCommands(line.replace(/^(npm|pnpm|yarn|bun):/, '$1 run '), workingDir);
    } else if (tasks && isMonorepoCommand) {
      for (const taskDir of listSelectedPackages(command.argv, workingDir)) addTasks(invocation, taskDir);
    } else if (tasks) {
      const searchDirs = tool === 'make' ? [] : [...listAncestorDirectories(workingDir)];
      addTasks(invocation, searchDirs.find((taskDir) => readCachedTasks(taskDir, tool)) ?? workingDir);
    }
  }
  return false;
}

function listRequestedTasks(tasks: TaskTable, { tasks: patterns = [] }: Invocation): readonly string[] {
  // Plain `make` runs the first target.
  if (patterns.length === 0) return [...tasks.keys()].filter((name) => !name.startsWith('.')).slice(0, 1);
  if (!patterns.some((pattern) => pattern.includes('*'))) return patterns;
  return [...tasks.keys()].filter((name) => matchesAnyPattern(name, patterns));
}

/** Formats the flags that a package manager appends to the script, where `-w` may mean watch. */
function formatForwardedFlags({ tool, args }: Invocation): string {
  const forwardsArgs = args.includes('--') || /^(pnpm|yarn|bun)$/.test(tool);
  const flags = forwardsArgs ? args.slice(args.indexOf('--') + 1).filter(isFlag) : [];
  return flags.map((flag) => ` ${quoteWord(flag)}`).join('');
}

/** Returns the packages that `argv` selects by exact name. Any other filter may match every package. */
function listSelectedPackages(argv: readonly string[], dir: string): string[] {
  const packages = listMonorepoPackages(dir);
  const words = new Set<unknown>(
    argv.filter((word) => !word.includes('...')).map((word) => word.replace(/^-.*?=/, '')),
  );
  const isFiltered = argv.filter((word) => /^(--filter|-F|--workspace|-w|workspace)(=|$)/.test(word)).length === 1;
  const namedPackages = isFiltered
    ? packages.filter((taskDir) => words.has(getNestedValue(readJsonManifest(taskDir, 'package.json'), 'name')))
    : [];
  return namedPackages.length > 0 ? namedPackages : packages;
}
