import { type CheckClass, checkClasses } from '../engine/operation.ts';
import type { Invocation } from './invocation.ts';
import { type CommandRole, type ToolRow, toolTable } from './tool-table.ts';
import { hasFlag, parseWordSet, skipLeadingFlags } from './words.ts';

const toolRowsByName = new Map(
  Object.entries(toolTable).flatMap(([names, row]) => names.split(/,\s+/).map((name) => [name, row] as const)),
);

/** These flags have the same meaning in every tool. */
const commonWatchFlags = parseWordSet('--watch --watchAll --watch-path --continuous --interactive --inspect-brk --hot');
const commonFixFlags =
  parseWordSet(`--fix --write --updateSnapshot --update-snapshots --snapshot-update --test-update-snapshots
  --bless`);
const infoFlags = parseWordSet('--help -h --version --showConfig --print-config');
const globalValueFlags = parseWordSet('-C --prefix --dir --cwd --filter -F --manifest-path --directory --project');

export function isCheckClass(role: CommandRole | undefined): role is CheckClass {
  return checkClasses.some((name) => name === role);
}

/** Returns the `toolTable` row of an invocation, and the arguments after the subcommands that selected the row. */
export function findToolRow({ tool, args, tasks }: Invocation): { row: ToolRow; args: readonly string[] } | undefined {
  if (tasks) {
    // These package managers run a dependency's binary if no script has that name.
    return /^(pnpm|yarn|bun)$/.test(tool) ? findToolRow({ tool: tasks[0] ?? '', args }) : undefined;
  }
  if (tool === 'python')
    return args[0] ? findToolRow({ tool: args[0].replace(/^.*\//, ''), args: args.slice(1) }) : undefined;
  const remainingArgs = skipLeadingFlags(
    tool === 'cargo' && args[0]?.startsWith('+') ? args.slice(1) : args,
    globalValueFlags,
  );
  for (const length of [2, 1]) {
    const row =
      remainingArgs.length < length
        ? undefined
        : toolRowsByName.get(`${tool} ${remainingArgs.slice(0, length).join(' ')}`);
    if (row) return { row, args: remainingArgs.slice(length) };
  }
  // The row of `node --test` is selected by a flag, which must precede any script path.
  const modeFlagIndex = args.findIndex((arg) => toolRowsByName.has(`${tool} ${arg}`) && arg.startsWith('--'));
  const row = toolRowsByName.get(modeFlagIndex < 0 ? tool : `${tool} ${args[modeFlagIndex]}`);
  const isAfterScript = args
    .slice(0, Math.max(modeFlagIndex, 0))
    .some((arg, index) => arg[0] !== '-' && args[index - 1]?.[0] !== '-');
  return row && !isAfterScript ? { row, args: args.slice(modeFlagIndex + 1) } : undefined;
}

/** Returns the role of `invocation`, or `undefined` if the command is not recognised. */
export function classifyInvocation(invocation: Invocation): CommandRole | undefined {
  const { args, tasks } = invocation;
  if (hasFlag(args, infoFlags)) return undefined;
  if (hasFlag(args, commonWatchFlags)) return 'watch-or-deploy';
  if (hasFlag(args, commonFixFlags)) return 'fixer';
  const row = findToolRow(invocation)?.row;
  if (!row) return tasks ? classifyTasks(invocation.tool, tasks, args) : classifyScript(invocation);
  const hasAnyFlag = (flags: string | undefined) => flags !== undefined && hasFlag(args, parseWordSet(flags));
  if (hasAnyFlag(row.watchFlags)) return 'watch-or-deploy';
  if (hasAnyFlag(row.fixFlags)) return 'fixer';
  return row.roleOverride && hasAnyFlag(row.roleOverride[0]) ? row.roleOverride[1] : row.role;
}

const interpreters = parseWordSet('sh bash zsh node tsx python ruby');

/** Classifies a project script, such as `./scripts/lint.sh` or `node sum.test.js`, by its file name. */
function classifyScript({ tool, args }: Invocation): CommandRole | undefined {
  const file = (interpreters.has(tool) ? args[0] : tool) ?? '';
  const name = file.replace(/^.*\//s, '').match(/^(.+)\.(sh|py|rb|[cm]?[jt]s)$/)?.[1] ?? '';
  if (/^(run[-_]?)?tests?$|^test_\w+$|\.(test|spec)$/.test(name)) return 'test';
  return /^(lint|typecheck|check|build)$/.test(name) ? classifyTaskName(name) : undefined;
}

function classifyTasks(tool: string, tasks: readonly string[], args: readonly string[]): CommandRole | undefined {
  if (tasks.length === 0) return tool === 'make' ? 'build' : undefined;
  const isJvm = tool === 'gradle' || tool === 'mvn';
  if (args.includes('-u')) return 'fixer';
  if (tool === 'gradle' && args.includes('-t')) return 'watch-or-deploy';
  // `mvn clean test` deletes only outputs that the same command rebuilds.
  const relevantTasks = isJvm ? tasks.filter((task) => task !== 'clean') : tasks;
  const roles = relevantTasks.map((task) => (isJvm && task === 'check' ? 'test' : classifyTaskName(task)));
  const excludedRole = (['watch-or-deploy', 'installer', 'fixer', 'generator'] as const).find((role) =>
    roles.includes(role),
  );
  return excludedRole ?? (roles.includes(undefined) ? undefined : checkClasses.find((name) => roles.includes(name)));
}

/** The first pattern that matches the words of a task's name determines the role. */
const taskNamePatterns: [RegExp, CommandRole | undefined][] = [
  [
    /\b(watch|serve|deploy|publish|push|upload|preview|open|tdd)\b|^(dev|start|release)\b|^test debug$/,
    'watch-or-deploy',
  ],
  [/\binstall\b/, 'installer'],
  [/\b(fix|autofix|write|apply|update)\b/, 'fixer'],
  [/\b(clean|reset|seed|setup|teardown|up|down|migrate|docker)\b/, undefined],
  [/\b(type ?check|tsc|mypy|pyright|check types?|(test|lint) types)\b|^types$/, 'typecheck'],
  [/\b(format|fmt|prettier|spotless|style)\b.*\b(check|verify)\b|^(check|lint)\b.*\b(format|fmt|prettier)\b/, 'lint'],
  [/^(format|fmt|prettier|tidy)\b|\bformat$/, 'fixer'],
  [/^(generate|gen|codegen)\b/, 'generator'],
  [/^(build|compile)\b/, 'build'],
  [/\b(tests?|specs?|e2e|unit|vitest|jest|pytest|coverage)\b|^(verify|ci)$/, 'test'],
  [/\b(lint|eslint|stylelint|clippy|vet|ruff|biome|checkstyle|detekt|knip|check|validate)\b/, 'lint'],
  [/\b(build|compile|assemble|bundle)\b|^(all|package|classes|jar)$/, 'build'],
];

/** Classifies a script, target or recipe by `name` alone. */
function classifyTaskName(name: string): CommandRole | undefined {
  if (/\.\w{1,3}$/.test(name)) return undefined;
  const words = name
    .replace(/(?<=[a-z])(?=[A-Z])|[^A-Za-z\d]+/g, ' ')
    .trim()
    .toLowerCase();
  return taskNamePatterns.find(([pattern]) => pattern.test(words))?.[1];
}
