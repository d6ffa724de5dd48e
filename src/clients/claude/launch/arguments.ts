import { isatty } from 'node:tty';
import { parseArgs } from 'node:util';

/** The client's subcommands that start no session. */
const subcommands =
  'accept-program agents attach auth auto-mode config doctor gateway import install logs mcp plugin plugins purge ' +
  'respawn rm setup-token stop kill ultrareview update upgrade';

export interface ClaudeArguments {
  interactive: boolean;
  /** The value of `--settings`: a path, or JSON. */
  settings?: string;
  /** The settings files that are loaded: `user`, `project` and `local`. */
  sources: string[];
  /** The options by name, without dashes, each with the words up to the next option. */
  options: Record<string, string[] | undefined>;
}

/** Returns undefined if `args` start no session. */
export function parseClaudeArguments(args: readonly string[]): ClaudeArguments | undefined {
  const { values, tokens } = parseArgs({
    args: [...args],
    strict: false,
    tokens: true,
    options: {
      help: { type: 'boolean', short: 'h' },
      version: { type: 'boolean', short: 'v' },
      print: { type: 'boolean', short: 'p' },
      settings: { type: 'string' },
      'setting-sources': { type: 'string' },
    },
  });
  if (values.help || values.version || subcommands.split(' ').includes(args[0] ?? '')) return undefined;
  const options = new Map<string, string[]>();
  let openValues: string[] | undefined;
  for (const token of tokens) {
    if (token.kind === 'option-terminator') break;
    if (token.kind === 'positional') openValues?.push(token.value);
    else {
      const optionValues = options.getOrInsert(token.name, []);
      if (token.value !== undefined) optionValues.push(token.value);
      openValues = token.value === undefined ? optionValues : undefined;
    }
  }
  return {
    interactive: !values.print && isatty(0) && isatty(1),
    settings: typeof values.settings === 'string' ? values.settings : undefined,
    sources: values.restricted ? [] : String(values['setting-sources'] ?? 'user,project,local').split(','),
    options: Object.fromEntries(options),
  };
}

/** Finds the option, if any, with which the session continues after the launched process has exited. */
export function findDetachOption({ options }: ClaudeArguments): string | undefined {
  return ['bg', 'background', 'tmux'].find((name) => options[name]);
}
