import { hash } from 'node:crypto';
import { isAbsolute, relative } from 'node:path';
import type { Check } from '../engine/operation.ts';
import { isWithin } from '../platform/files.ts';
import { quoteWords } from '../util/text.ts';
import { parseInvocation } from './invocation.ts';
import { findToolRow } from './role.ts';
import { isFlag, parseWordSet } from './words.ts';

/** Describes how a command's trailing arguments select tests or files. */
interface SelectionSyntax {
  args: readonly string[];
  /** Flags whose value is a selector. */
  filterFlags: string;
  /** Flags known to take no value. The words after any other flag may be its values, and are retained. */
  booleanFlags?: string;
  /** Matches an operand that is a selector. */
  operandPattern?: RegExp;
}

const commonBooleanFlags = '-- --verbose --quiet --silent --run --runInBand --coverage --noEmit --check --strict';
/** The filter flags that a test script most likely forwards to its test runner. */
const scriptFilterFlags = '-t -k -run --grep --testNamePattern --test-name-pattern --testPathPattern';

/**
 * Returns a key that is equal for commands that differ only in the tests or files that they select. The key omits the
 * directory, which callers compare relative to the worktree, and contains a digest instead of each `NAME=value`.
 */
export function getCommandFamily(check: Check): string {
  const { argv, env } = check;
  const selection = getSelectionSyntax(check);
  const retainedArgs = [...argv.slice(0, argv.length - selection.args.length), ...removeSelection(selection, check)];
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  return quoteWords([...variables.sort(), ...retainedArgs].map(hashAssignmentValue));
}

function getSelectionSyntax({ argv, class: checkClass }: Check): SelectionSyntax {
  const invocation = parseInvocation(argv);
  const { tool, tasks, args } = invocation;
  const noSelection = { args: [], filterFlags: '' };
  const toolMatch = findToolRow(invocation);
  if (toolMatch) {
    const { filterFlags, booleanFlags } = toolMatch.row;
    // Go treats an operand that is not a relative path as a module to download.
    const operandPattern = tool === 'go' ? /^\.(\/|$)/ : /./;
    return filterFlags === undefined
      ? noSelection
      : { args: toolMatch.args, filterFlags, booleanFlags, operandPattern };
  }
  if (!tasks || (checkClass !== 'test' && checkClass !== 'lint')) return noSelection;
  if (tool === 'mvn') return { args, filterFlags: '-Dtest -Dit.test' };
  if (tool === 'gradle') return { args, filterFlags: '--tests' };
  // A bare word after a script's name could be a subcommand, so only paths are selectors.
  if (/^(npm|pnpm|yarn|bun|node)$/.test(tool))
    return { args, filterFlags: scriptFilterFlags, operandPattern: /\/|\.\w+$/ };
  return tool === 'mise' && args[0] === '--' ? { args, filterFlags: scriptFilterFlags } : noSelection;
}

function removeSelection({ args, operandPattern, ...flags }: SelectionSyntax, check: Check): string[] {
  const filterFlags = parseWordSet(flags.filterFlags);
  const booleanFlags = parseWordSet(`${commonBooleanFlags} ${flags.booleanFlags ?? ''}`);
  const retainedArgs: string[] = [];
  let mayBeValue = false;
  for (let index = 0; index < args.length; index++) {
    const arg = args[index] ?? '';
    const hasInlineValue = arg.includes('=');
    if (
      filterFlags.has(arg.split('=', 1)[0] ?? '') &&
      (hasInlineValue || !(isFlag(args[index + 1] ?? '--') || arg[1] === 'D'))
    ) {
      if (!hasInlineValue) index++;
    } else if (isFlag(arg)) {
      retainedArgs.push(arg);
      mayBeValue = !hasInlineValue && !booleanFlags.has(arg);
    } else if (mayBeValue || !operandPattern?.test(arg) || !isSelectorOperand(arg, check)) {
      retainedArgs.push(arg);
      // A flag may take several names, but only one number.
      mayBeValue &&= !/^\d/.test(arg);
    }
  }
  return retainedArgs.at(-1) === '--' ? retainedArgs.slice(0, -1) : retainedArgs;
}

function isSelectorOperand(word: string, { cwd, class: checkClass }: Check): boolean {
  // `@file` contains more arguments, `a=b` is a setting, and a path outside `cwd` is another project's code.
  if (/^[@+]|=|:\/\/|(^|[/\\])\.\.([/\\]|$)/.test(word) || (isAbsolute(word) && !isWithin(word, cwd))) return false;
  // Many test runners execute any file argument.
  const isFile = /\.\w+(::.*)?$/.test(word);
  return checkClass !== 'test' || !isFile || /test|spec/i.test(isAbsolute(word) ? relative(cwd, word) : word);
}

function hashAssignmentValue(word: string): string {
  const name = word.match(/^[A-Za-z_]\w*(?==)/)?.[0];
  return name ? `${name}:${hash('sha256', word).slice(0, 16)}` : word;
}
