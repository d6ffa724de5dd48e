import { posix, relative, resolve } from 'node:path';
import { type Check, checkClasses, getCacheKey } from '../../engine/operation.ts';
import { getCommandFamily } from '../../shell/command-family.ts';
import { BoundedMap } from '../../util/collections.ts';
import { computeShortHash } from '../../util/hash.ts';
import { isLikelySecret } from '../../util/secrets.ts';
import { quoteWord, quoteWords } from '../../util/text.ts';
import { isTestFile } from './signature.ts';

/** A check, independent of any worktree. */
export interface CheckCommand {
  readonly id: string;
  /** `check.cwd` is relative to the worktree. */
  readonly check: Check;
  /** Shared by commands that differ only in the tests or files that they select. */
  readonly family: string;
  /** Whether the command selects tests or files. */
  readonly hasSelector: boolean;
  /** False if the command contains an inline variable or a possible secret, and so must stay in session memory. */
  readonly isStorable: boolean;
}

const maxStoredCommandLength = 1000;

/** Every decision converts in both directions, and a check belongs to only one worktree. */
const commandsByCheck = new WeakMap<Check, CheckCommand>();
const checksByCommand = new WeakMap<CheckCommand, { worktree: string; check: Check }>();

/** Commands recur, and computing a command family is slow. */
const commandCache = new BoundedMap<string, CheckCommand>(500);

export function toCheckCommand(check: Check, worktree: string): CheckCommand {
  return commandsByCheck.getOrInsertComputed(check, () =>
    getCachedCommand({ ...check, cwd: relative(worktree, check.cwd) }),
  );
}

export function toWorktreeCheck(command: CheckCommand, worktree: string): Check {
  const cachedEntry = checksByCommand.get(command);
  if (cachedEntry?.worktree === worktree) return cachedEntry.check;
  const check = { ...command.check, cwd: resolve(worktree, command.check.cwd) };
  checksByCommand.set(command, { worktree, check });
  commandsByCheck.set(check, command);
  return check;
}

function replaceArgv({ check }: CheckCommand, argv: readonly string[]): CheckCommand {
  const variables = Object.entries(check.env).map(([name, value]) => `${name}=${quoteWord(value)} `);
  return getCachedCommand({ ...check, argv, text: variables.join('') + quoteWords(argv) });
}

/** Serializes a command for the model state. Frozen: the result is part of a stored row key. */
export function encodeCommand({ check }: CheckCommand): string {
  return JSON.stringify([check.class, check.argv, check.cwd, check.streams, check.sink, check.text]);
}

export function decodeCommand(encodedCommand: string): CheckCommand | undefined {
  try {
    const [checkClass, argv, cwd, streams, sink, text] = JSON.parse(encodedCommand);
    const isValid = checkClasses.includes(checkClass) && [...argv, cwd, text].every((word) => typeof word === 'string');
    return isValid
      ? getCachedCommand({ kind: 'check', class: checkClass, argv, env: {}, cwd, streams, sink, text })
      : undefined;
  } catch {
    return undefined;
  }
}

function getCachedCommand(check: Check): CheckCommand {
  const key = `${check.class} ${check.sink} ${getCacheKey(check)} ${check.text}`;
  const command = commandCache.get(key) ?? createCheckCommand(check);
  commandCache.set(key, command);
  return command;
}

function createCheckCommand(check: Check): CheckCommand {
  const { argv, env, cwd, text } = check;
  const family = getCommandFamily(check);
  const isSensitive = (word: string, index: number) =>
    /^[A-Za-z_]\w*=/.test(word) || isLikelySecret(word, getValueFlag(argv, index));
  const isStorable =
    text.length <= maxStoredCommandLength &&
    Object.keys(env).length === 0 &&
    !argv.some(isSensitive) &&
    !isLikelySecret(cwd);
  const hasSelector = family.split(' ').length < quoteWords(argv).split(' ').length + Object.keys(env).length;
  return { id: computeShortHash(getCacheKey(check)), check, family, hasSelector, isStorable };
}

/** Returns the flag whose value is `argv[index]`, as in `--token x` or `--token=x`, or an empty string. */
function getValueFlag(argv: readonly string[], index: number): string {
  return argv[index]?.match(/^(-[^=]*)=/)?.[1] ?? argv[index - 1]?.match(/^-[^=]*$/)?.[0] ?? '';
}

/** Returns the first two test files that the `output` of a failed check reports. */
export function listFailingTestFiles(output = ''): string[] {
  const lines = output.slice(-4000).match(/^.*\bFAIL.*$/gm) ?? [];
  const words = lines.flatMap((line) => line.split(/[\s:()[\]]+/));
  return [...new Set(words.filter((word) => /\.\w+$/.test(word) && isTestFile(word)))].slice(0, 2);
}

/** Replaces the only file or directory selector of `baseCommand` with `path`, which is relative to the worktree. */
export function retargetCommand(baseCommand: CheckCommand, path: string): CheckCommand | undefined {
  const { argv, cwd } = baseCommand.check;
  const familyWords = baseCommand.family.split(' ');
  const selectors = argv.filter((word) => !familyWords.includes(word) && /^[\w.][\w./@-]*$/.test(word));
  const [selector] = selectors;
  if (!selector || selectors.length > 1) return undefined;
  const file = cwd ? posix.relative(`/${cwd}`, `/${path}`) : path;
  // A name that starts with a dash would be parsed as a flag.
  if (/^(\.\.|-)/.test(file)) return undefined;
  const target = formatSelector(selector, file);
  if (!target || target === selector) return undefined;
  return replaceArgv(baseCommand, argv.with(argv.indexOf(selector), target));
}

/** Returns `file` or its directory, in the same form as `selector`. */
function formatSelector(selector: string, file: string): string | undefined {
  const prefix = selector.startsWith('./') ? './' : '';
  const extension = selector.match(/\w(\.\w+)$/)?.[1];
  if (extension)
    return file.endsWith(extension) && isTestFile(file) === isTestFile(selector) ? prefix + file : undefined;
  const directory = posix.dirname(file);
  if (directory === '.' || !/\w\/|\/\w/.test(selector)) return undefined;
  return prefix + directory + (selector.match(/\/(\.\.\.)?$/)?.[0] ?? '');
}
