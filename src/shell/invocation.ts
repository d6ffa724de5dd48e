import { findFlagValue, isAssignment, listOperands, parseWordSet, skipLeadingFlags } from './words.ts';

/** The program that a command runs, after removing wrappers such as `timeout` and `npx`. */
export interface Invocation {
  /** The program's name without its directory or version. */
  tool: string;
  /** Always a suffix of the command's argv. For a runner of a single task, the arguments after the task's name. */
  args: readonly string[];
  /** The task names that `tool` looks up in the project's manifest, if `tool` is a task runner. */
  tasks?: readonly string[];
  /** The working directory set by a flag such as `-C`. */
  dir?: string;
  /** Whether `tasks` belong to the packages of a monorepo rather than to the manifest in the working directory. */
  isMonorepoCommand?: boolean;
}

interface WrapperSyntax {
  /** Flags that take the next argument as their value. */
  valueFlags: ReadonlySet<string>;
  /** The subcommands that run a program. If absent, the program is the first operand. */
  subcommands?: ReadonlySet<string>;
}

const defineWrapper = (valueFlags = '', subcommands?: string): WrapperSyntax => ({
  valueFlags: parseWordSet(valueFlags),
  subcommands: subcommands === undefined ? undefined : parseWordSet(subcommands),
});

const uvFlags = `--with --with-requirements --with-editable --python -p --extra --group --only-group --package --project
  --directory --env-file --from --index`;
const packageFlags = '--filter -F --workspace -w --prefix -C --dir --cwd --loglevel --reporter --package -p';
/** For pnpm, `-w` takes no value. */
const pnpmFlags = packageFlags.replace(' -w ', ' ');

const wrapperSyntaxByTool = new Map(
  Object.entries({
    timeout: defineWrapper('-s --signal -k --kill-after'),
    gtimeout: defineWrapper('-s --signal -k --kill-after'),
    env: defineWrapper('-u --unset -C --chdir'),
    'cross-env': defineWrapper(),
    dotenv: defineWrapper('-e -c -v'),
    time: defineWrapper('-f -o'),
    nice: defineWrapper('-n'),
    stdbuf: defineWrapper('-i -o -e'),
    command: defineWrapper(),
    corepack: defineWrapper(),
    rtk: defineWrapper(),
    'xvfb-run': defineWrapper('-s -n'),
    c8: defineWrapper('-r --reporter'),
    nyc: defineWrapper('-r --reporter'),
    npx: defineWrapper('-p --package -w --workspace --prefix'),
    pnpx: defineWrapper(),
    bunx: defineWrapper('-p --package'),
    uvx: defineWrapper(uvFlags),
    uv: defineWrapper(uvFlags, 'run'),
    poetry: defineWrapper('-C --directory', 'run'),
    pipenv: defineWrapper('', 'run'),
    pdm: defineWrapper('', 'run'),
    hatch: defineWrapper('', 'run'),
    rye: defineWrapper('', 'run'),
    pixi: defineWrapper('-e', 'run'),
    conda: defineWrapper('-n --name -p', 'run'),
    bundle: defineWrapper('', 'exec'),
    fnm: defineWrapper('--using', 'exec'),
    volta: defineWrapper('--node --npm --pnpm --yarn', 'run'),
    asdf: defineWrapper('', 'exec'),
    npm: defineWrapper(packageFlags, 'exec x'),
    pnpm: defineWrapper(pnpmFlags, 'exec dlx'),
    yarn: defineWrapper(packageFlags, 'exec dlx'),
    bun: defineWrapper(packageFlags, 'x'),
  }),
);

const dirFlags = parseWordSet('-C --chdir --dir --cwd --prefix --directory');
const monorepoFlagPattern = /^(--filter|-F|--workspaces?|-ws?|-r|--recursive)(=|$)/;

/** Built-in subcommands, which take precedence over a script of the same name. */
const packageManagerSubcommands =
  parseWordSet(`install i ci add remove rm uninstall update up upgrade link unlink dedupe prune rebuild init
  create publish pack version audit outdated list ls why view info config store pm patch`);

/** The runners that accept several task names, with their flags that take a value. */
const valueFlagsByTaskRunner = new Map(
  Object.entries({
    make: '-C --directory -f --file -I -o -W',
    turbo: '--filter -F --concurrency --cache-dir --output-logs --log-order --cwd --env-mode --ui',
    gradle: '--tests -x --exclude-task -p --project-dir --console --max-workers --warning-mode',
    mvn: '-pl --projects -f --file -P -T -s -rf -D',
    task: '-d --dir -t --taskfile',
    rake: '',
    'run-s': '',
    'run-p': '',
    'npm-run-all': '',
  }).map(([tool, valueFlags]) => [tool, parseWordSet(valueFlags)]),
);
const justFlags = parseWordSet('-f --justfile -d --working-directory');
const miseFlags = parseWordSet('-C --cd -E --env -j --jobs');
const nxTargetFlags = parseWordSet('-t --target --targets');
const pythonFlags = parseWordSet('-W -X');

const toolAliases = new Map(Object.entries({ gradlew: 'gradle', mvnw: 'mvn', gmake: 'make', 'py.test': 'pytest' }));

function getToolName(word: string): string {
  const name = word
    .replace(/^.*[/\\]/s, '')
    .replace(/(?<=.)@.*$|\.(exe|cmd|bat)$/s, '')
    .replace(/^(pnpm|yarn|npm|vitest|jest|eslint|tsc)(-cli)?\.[cm]?js$/, '$1')
    .replace(/^(python|pip)[\d.]+$/, '$1');
  return toolAliases.get(name) ?? name;
}

const maxWrapperDepth = 16;

export function parseInvocation(argv: readonly string[]): Invocation {
  let words = argv;
  let dir: string | undefined;
  for (let depth = 0; depth < maxWrapperDepth; depth++) {
    const innerArgv = unwrapCommand(getToolName(words[0] ?? ''), words.slice(1));
    if (!innerArgv?.length) break;
    dir = findFlagValue(words.slice(1, -innerArgv.length), dirFlags) ?? dir;
    words = innerArgv;
  }
  const tool = getToolName(words[0] ?? '');
  const args = words.slice(1);
  const taskInvocation = parseTasks(tool, args);
  return { tool, args, ...taskInvocation, dir: taskInvocation?.dir ?? dir };
}

/** Returns the argv that `tool` runs, or `undefined` if `tool` is not a wrapper. */
function unwrapCommand(tool: string, args: readonly string[]): readonly string[] | undefined {
  if (tool === 'python' || tool === 'coverage') {
    const moduleFlagIndex = args.indexOf('-m');
    const leadingOperands = listOperands(args.slice(0, moduleFlagIndex), pythonFlags).join(' ');
    return moduleFlagIndex >= 0 && leadingOperands === (tool === 'python' ? '' : 'run')
      ? args.slice(moduleFlagIndex + 1)
      : undefined;
  }
  if (tool === 'node') {
    const remainingArgs = skipLeadingFlags(args);
    return /(^|\/)node_modules\/|\/(pnpm|yarn)\.c?js$/.test(remainingArgs[0] ?? '') && !args.includes('--test')
      ? remainingArgs
      : undefined;
  }
  if (tool === 'mise' && (args[0] === 'exec' || args[0] === 'x') && args.includes('--')) {
    return args.slice(args.indexOf('--') + 1);
  }
  const syntax = wrapperSyntaxByTool.get(tool);
  if (!syntax || (tool === 'command' && /^-[vV]$/.test(args[0] ?? ''))) return undefined;
  let remainingArgs = skipLeadingFlags(args, syntax.valueFlags);
  if (syntax.subcommands && !syntax.subcommands.has(remainingArgs[0] ?? '')) return undefined;
  if (syntax.subcommands || tool.endsWith('timeout') || (tool === 'rtk' && remainingArgs[0] === 'proxy')) {
    remainingArgs = skipLeadingFlags(remainingArgs.slice(1), syntax.valueFlags);
  }
  const programIndex = remainingArgs.findIndex((word) => !isAssignment(word));
  return programIndex < 0 ? undefined : remainingArgs.slice(programIndex);
}

function parseTasks(tool: string, args: readonly string[]): Omit<Invocation, 'tool'> | undefined {
  const parseSingleTask = (remainingArgs: readonly string[]) =>
    remainingArgs[0] === undefined ? undefined : { tasks: [remainingArgs[0]], args: remainingArgs.slice(1) };
  switch (tool) {
    case 'npm':
    case 'pnpm':
    case 'yarn':
    case 'bun':
      return parsePackageScript(tool, args);
    case 'node':
      return args[0] === '--run' ? parseSingleTask(args.slice(1)) : undefined;
    case 'just':
      return parseSingleTask(skipLeadingFlags(args, justFlags));
    case 'mise': {
      const remainingArgs = skipLeadingFlags(args, miseFlags);
      if (packageManagerSubcommands.has(remainingArgs[0] ?? '')) return undefined;
      return parseSingleTask(
        remainingArgs[0] === 'run' || remainingArgs[0] === 'r'
          ? skipLeadingFlags(remainingArgs.slice(1), miseFlags)
          : remainingArgs,
      );
    }
    case 'composer':
    case 'poe':
    case 'deno':
      if (tool === 'deno' ? args[0] !== 'task' : packageManagerSubcommands.has(args[0] ?? '')) return undefined;
      return parseSingleTask(args[0] === 'task' || args[0] === 'run' ? args.slice(1) : args);
    case 'nx':
    case 'lerna':
      return { tasks: parseNxTargets(args), args, isMonorepoCommand: true };
  }
  const valueFlags = valueFlagsByTaskRunner.get(tool);
  if (!valueFlags) return undefined;
  const runnerArgs = args.includes('--') ? args.slice(0, args.indexOf('--')) : args;
  const tasks = listOperands(runnerArgs, valueFlags).filter(
    (word) => !/=|^\d+$/.test(word) && !(tool === 'turbo' && word === 'run'),
  );
  return { tasks, args, dir: findFlagValue(runnerArgs, dirFlags), isMonorepoCommand: tool === 'turbo' };
}

function parseNxTargets(args: readonly string[]): string[] {
  const targetFlagValue = findFlagValue(args, nxTargetFlags);
  if (targetFlagValue === undefined) {
    const [firstOperand = '', secondOperand = ''] = listOperands(args);
    return [firstOperand === 'run' ? secondOperand : firstOperand];
  }
  // In `-t lint test build`, the target list extends to the next flag.
  const remainingArgs = args.slice(args.findLastIndex((arg) => nxTargetFlags.has(arg.split('=', 1)[0] ?? '')) + 1);
  const endIndex = remainingArgs.findIndex((arg) => arg.startsWith('-'));
  const targetWords = [targetFlagValue, ...(endIndex < 0 ? remainingArgs : remainingArgs.slice(0, endIndex))];
  return [...new Set(targetWords.flatMap((word) => word.split(',')))];
}

function parsePackageScript(tool: string, args: readonly string[]): Omit<Invocation, 'tool'> | undefined {
  const valueFlags = wrapperSyntaxByTool.get(tool)?.valueFlags;
  let remainingArgs = skipLeadingFlags(args, valueFlags);
  const isWorkspaceCommand = tool === 'yarn' && /^workspaces?$/.test(remainingArgs[0] ?? '');
  if (isWorkspaceCommand)
    remainingArgs = skipLeadingFlags(remainingArgs.slice(remainingArgs[1] === 'run' ? 1 : 2), valueFlags);
  const subcommand = remainingArgs[0] ?? '';
  if (subcommand === 'run' || subcommand === 'run-script')
    remainingArgs = skipLeadingFlags(remainingArgs.slice(1), valueFlags);
  else if (tool === 'npm' ? !/^(t|test|start)$/.test(subcommand) : packageManagerSubcommands.has(subcommand))
    return undefined;
  else if (tool === 'bun' && (subcommand === 'test' || subcommand === 'build')) return undefined;
  const [name] = remainingArgs;
  if (name === undefined) return undefined;
  // Only npm parses its own flags after the script's name.
  const endIndex = tool === 'npm' ? args.indexOf('--') : args.length - remainingArgs.length;
  const runnerArgs = endIndex < 0 ? args : args.slice(0, endIndex);
  return {
    tasks: [subcommand === 't' ? 'test' : name],
    args: remainingArgs.slice(1),
    dir: findFlagValue(runnerArgs, dirFlags),
    isMonorepoCommand: isWorkspaceCommand || runnerArgs.some((arg) => monorepoFlagPattern.test(arg)),
  };
}
