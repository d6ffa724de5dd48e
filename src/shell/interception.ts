import type { LineCheck } from '../engine/operation.ts';
import type { SimpleCommand } from './simple-commands.ts';
import { parseWordSet } from './words.ts';

/** Builtins and keywords: a function of the same name would be ignored, or would hide the builtin. */
const commandPrefixBuiltins = parseWordSet('command builtin exec time eval');
/** After these builtins, the environment, limits or descriptors may differ from those of a job. */
const shellStateBuiltins = parseWordSet('export unset source . eval exec declare typeset alias ulimit umask');
/** Filters that read all of their input, regardless of their arguments. */
const fullInputFilters = parseWordSet('tail cat tee wc sort uniq cut tr nl tac column jq xargs');

/** Whether a command would print or trace the intercepting shell function, or export that function's variables. */
export function exposesShellFunctions({ argv: [program = '', ...args] }: SimpleCommand): boolean {
  if (program === 'set')
    return args.length === 0 || args.some((arg) => /^-\w*[axv]|^(allexport|xtrace|verbose)$/.test(arg));
  if (program === 'command') return /^-[vV]$/.test(args[0] ?? '');
  // `which` and `where` are builtins of zsh.
  return /^(type|which|where|whence|declare|typeset|compgen|functions|trap)$/.test(program);
}

/**
 * Returns the commands that cannot be intercepted because of another command in the line. The shell function receives
 * every call of its program, and the host distinguishes those calls only by argv and directory.
 */
export function findAmbiguousCommands(commands: readonly SimpleCommand[]): Set<SimpleCommand> {
  // A function in the background runs in a subshell, so `kill $!` would leave the program running.
  const unsupportedPrograms = new Set(
    commands.flatMap((command) => (command.hasUnsupportedSyntax ? command.argv.slice(0, 1) : [])),
  );
  const getCallKey = ({ argv, cwd }: SimpleCommand, isMerged: boolean) => [isMerged, cwd, ...argv].join('\0');
  const callKeys = new Set(commands.map((command) => getCallKey(command, command.stdout === command.stderr)));
  const hasStreamVariant = (command: SimpleCommand) =>
    callKeys.has(getCallKey(command, command.stdout !== command.stderr));
  return new Set(
    commands.filter((command) => unsupportedPrograms.has(command.argv[0] ?? '') || hasStreamVariant(command)),
  );
}

/** Returns the path of the script if the command activates a virtual environment. */
export function findActivateScript({ argv: [program, script = '', ...rest] }: SimpleCommand): string | undefined {
  const isSourceCommand = (program === 'source' || program === '.') && rest.length === 0;
  return isSourceCommand && script.endsWith('/bin/activate') ? script : undefined;
}

export function changesShellState(command: SimpleCommand): boolean {
  // A virtual environment only sets variables, which the host receives with the first lookup.
  if (findActivateScript(command)) return false;
  const { argv, env } = command;
  return argv[0] === undefined ? 'PATH' in env : shellStateBuiltins.has(argv[0]);
}

/** Returns whether `command` can be intercepted, based only on the command and its pipeline. */
export function getInterceptability(command: SimpleCommand): Pick<LineCheck, 'isInterceptable' | 'maxLines'> {
  const { argv, stdout, stderr } = command;
  const program = argv[0] ?? '';
  const opensFileTwice = stdout !== stderr && stdout.name !== undefined && stdout.name === stderr.name;
  const isStatic =
    !command.hasUnsupportedSyntax &&
    command.input === undefined &&
    command.unexpanded.size === 0 &&
    command.cwd !== undefined;
  if (!isStatic || opensFileTwice || commandPrefixBuiltins.has(program) || !/^[\w./+@-]+$/.test(program))
    return { isInterceptable: false };

  let maxLines = Number.POSITIVE_INFINITY;
  for (const reader of command.downstreamCommands) {
    // These filters write nothing until their input ends, so a later `head` cannot close the check's pipe.
    if (/^(tail|sort|wc|tac)$/.test(reader.argv[0] ?? '')) break;
    maxLines = Math.min(maxLines, getMaxLinesRead(reader));
  }
  if (maxLines === 0) return { isInterceptable: false };
  return Number.isFinite(maxLines) ? { isInterceptable: true, maxLines } : { isInterceptable: true };
}

/** Returns the number of lines after which a filter may close the pipe. */
function getMaxLinesRead({ argv: [program = '', ...args] }: SimpleCommand): number {
  const unlimitedLineCount = Number.POSITIVE_INFINITY;
  switch (program) {
    case 'head':
      return args.length === 0 ? 10 : Number(args.join(' ').match(/^(?:-n ?|--lines[= ]|-)(\d+)$/)?.[1] ?? 0);
    case 'grep':
    case 'egrep':
    case 'rg':
      return args.some((arg) => /^-[a-zA-Z]*[qmlL]|^--(quiet|silent|max-count|files-with)/.test(arg))
        ? 0
        : unlimitedLineCount;
    case 'sed':
      return args.some((arg) => /(?<![a-zA-Z])[qQ](?![a-zA-Z])/.test(arg)) ? 0 : unlimitedLineCount;
    case 'awk':
      return args.some((arg) => arg.includes('exit')) ? 0 : unlimitedLineCount;
    default:
      return fullInputFilters.has(program) ? unlimitedLineCount : 0;
  }
}
