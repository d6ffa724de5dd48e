import type { Invocation } from './invocation.ts';
import { resolveWordPath, type SimpleCommand } from './simple-commands.ts';
import type { CommandRole } from './tool-table.ts';
import { listOperands, parseWordSet, skipLeadingFlags } from './words.ts';

/** Absolute paths. `undefined` denotes files whose paths are unknown. */
export type ChangedPaths = (string | undefined)[];

const unknownPaths: ChangedPaths = [undefined];

const gitGlobalValueFlags = parseWordSet('-C -c');
const gitWorktreeWriters =
  parseWordSet(`checkout switch restore reset stash merge rebase pull cherry-pick revert apply am clean rm
  mv bisect submodule`);
const sedScriptFlags = parseWordSet('-e --expression -f --file');
const modeFlags = parseWordSet('-m --mode -s --size');
const findExecPattern = /^-(exec|execdir)$/;
const xargsValueFlags = parseWordSet('-I -n -P -L -d');

/** Matches file writes in Python, JavaScript and Ruby, and the placeholder for such a script in a recorded session. */
const scriptWritePattern =
  /\.write_(text|bytes)\(|\bopen\([^\n]{0,200}, *(mode *= *)?['"][wax]b?\+?['"]|\b(write|append)File(Sync)?\(|\b(Bun|File)\.write\(|\bshutil\.(copy|move|rmtree)|\bos\.(remove|rename|replace|unlink)\(|<(heredoc|text):\w+:w>/;

/** Returns the files that `command` is known to change, excluding its redirects. */
export function getCommandChanges(
  command: SimpleCommand,
  { tool, args }: Invocation,
  role: CommandRole | undefined,
): ChangedPaths {
  if (role === 'fixer' || role === 'generator' || role === 'installer') return unknownPaths;
  const resolvePaths = (words: readonly string[]) => words.map((word) => resolveWordPath(word, command));
  const getNestedChanges = ([name = '', ...nestedArgs]: readonly string[]) =>
    getCommandChanges(command, { tool: name, args: [...nestedArgs, '{}'] }, undefined).length > 0 ? unknownPaths : [];
  switch (tool) {
    case 'rm':
    case 'rmdir':
    case 'mv':
    case 'touch':
    case 'mkdir':
    case 'truncate':
      return resolvePaths(listOperands(args, modeFlags));
    case 'tee':
      return resolvePaths(listOperands(args).filter((word) => !word.startsWith('/dev/')));
    case 'cp':
    case 'ln':
    case 'rsync':
      return args.includes('-t') ? unknownPaths : resolvePaths(listOperands(args).slice(-1));
    case 'chmod':
      return resolvePaths(listOperands(args).slice(1));
    case 'patch':
    case 'apply_patch':
    case 'unzip':
      return unknownPaths;
    case 'sed':
    case 'gsed': {
      if (!args.some((arg) => /^(-[a-zA-Z]*i|--in-place)/.test(arg))) return [];
      // BSD sed takes an empty backup suffix as a separate argument.
      const words = listOperands(args, sedScriptFlags).filter(Boolean);
      return resolvePaths(args.some((arg) => sedScriptFlags.has(arg)) ? words : words.slice(1));
    }
    case 'perl':
      return args.some((arg) => /^-[0-9pnl]*i/.test(arg)) ? unknownPaths : [];
    case 'find':
      if (args.includes('-delete')) return unknownPaths;
      return args.some((arg) => findExecPattern.test(arg))
        ? getNestedChanges(args.slice(args.findLastIndex((arg) => findExecPattern.test(arg)) + 1))
        : [];
    case 'xargs':
      return args.includes('xargs') ? [] : getNestedChanges(skipLeadingFlags(args, xargsValueFlags));
    case 'git':
      return changesWorktree(skipLeadingFlags(args, gitGlobalValueFlags)) ? unknownPaths : [];
    case 'gh':
      return args[0] === 'pr' && args[1] === 'checkout' ? unknownPaths : [];
    case 'python':
    case 'node':
    case 'bun':
    case 'tsx':
    case 'ruby':
    case 'bash':
    case 'sh':
      return [command.input ?? '', ...args].some((text) => scriptWritePattern.test(text)) ? unknownPaths : [];
    default:
      return [];
  }
}

function changesWorktree([subcommand = '', ...args]: readonly string[]): boolean {
  switch (subcommand) {
    case 'checkout':
    case 'switch':
      // Creating a branch at the current commit changes no files.
      return !(args.length === 2 && /^-[bc]$/.test(args[0] ?? ''));
    case 'stash':
      return !/^(list|show|drop)$/.test(args[0] ?? '');
    case 'reset':
      return args.some((arg) => /^--(hard|merge|keep)$/.test(arg));
    case 'restore':
      return !args.includes('--staged') || args.includes('--worktree');
    default:
      return gitWorktreeWriters.has(subcommand);
  }
}
