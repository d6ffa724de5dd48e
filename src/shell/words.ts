import type { Word, WordPart } from 'unbash';

/** Whether the shell passes `word.value` unchanged, without any expansion. */
export function isLiteralWord(word: Word): boolean {
  // A tilde also expands after `=` and `:` in a word that looks like an assignment, and zsh expands `=program`.
  if (/^~|^=.|^\w+\+?=(.*:)?~/s.test(word.text)) return false;
  return word.parts?.every(isLiteralPart) ?? true;
}

function isLiteralPart(part: WordPart): boolean {
  if (part.type === 'DoubleQuoted') return part.parts.every(isLiteralPart);
  return part.type === 'Literal' || part.type === 'SingleQuoted' || part.type === 'AnsiCQuoted';
}

/** Parses a whitespace-separated `list`. */
export function parseWordSet(list: string): ReadonlySet<string> {
  return new Set(list.split(/\s+/).filter(Boolean));
}

export function isFlag(word: string): boolean {
  return word.length > 1 && word.startsWith('-');
}

export function isAssignment(word: string): boolean {
  return /^[A-Za-z_]\w*=/.test(word);
}

/** Whether `args` contains one of `flags` that is not disabled, as `--watch=false` is. */
export function hasFlag(args: readonly string[], flags: ReadonlySet<string>): boolean {
  return args.some((arg) => flags.has(arg.split('=', 1)[0] ?? '') && !arg.endsWith('=false'));
}

/** Returns the value of the last of `flags`, given as `--flag value` or `--flag=value`. */
export function findFlagValue(args: readonly string[], flags: ReadonlySet<string>): string | undefined {
  const index = args.findLastIndex((arg) => flags.has(arg.split('=', 1)[0] ?? ''));
  const arg = args[index];
  return arg?.includes('=') ? arg.slice(arg.indexOf('=') + 1) : arg && args[index + 1];
}

/** Returns `args` without the leading flags. A flag in `valueFlags` also consumes the next argument. */
export function skipLeadingFlags(args: readonly string[], valueFlags?: ReadonlySet<string>): readonly string[] {
  let index = 0;
  for (let arg = args[0]; arg !== undefined && isFlag(arg); arg = args[index]) {
    index += valueFlags?.has(arg) ? 2 : 1;
    if (arg === '--') break;
  }
  return args.slice(index);
}

/** Returns the arguments that are neither flags nor the values of `valueFlags`. */
export function listOperands(args: readonly string[], valueFlags?: ReadonlySet<string>): string[] {
  return args.filter((arg, index) => !isFlag(arg) && !valueFlags?.has(args[index - 1] ?? ''));
}
