import { parseArgs } from 'node:util';
import { parse } from 'smol-toml';
import type { Json, JsonObject } from '../../../engine/operation.ts';
import { isObject } from '../../../util/json.ts';

/** The session options on Codex's command line. */
export interface CodexArguments {
  isInteractive: boolean;
  /** The session runs on another machine, or on a server that is already running. */
  isRemote: boolean;
  usesLocalModel: boolean;
  cd: string | undefined;
  profile: string | undefined;
  addDirs: readonly string[];
  /** Each `key=value` of `-c`, and the equivalents of `--enable` and `--disable`. */
  overrides: readonly string[];
  ignoresUserConfig: boolean;
  ignoresRules: boolean;
  /** The session may run in a project other than the launch directory's. */
  mayChangeProject: boolean;
  /** Returns the command line with `flags` inserted after the user's last `-c`. */
  insertFlags(flags: readonly string[]): string[];
}

const sessionCommands = new Set(['exec', 'e', 'review', 'resume', 'fork', 'agents']);
const otherCommands = new Set(
  `login logout mcp mcp-server plugin app app-server remote-control completion update doctor sandbox debug execpolicy
  apply a cloud queue archive unarchive delete migrate-rollouts migrate-nfs-db exec-server features help`.split(/\s+/),
);
const shortNames = {
  config: 'c',
  cd: 'C',
  profile: 'p',
  model: 'm',
  sandbox: 's',
  image: 'i',
  'ask-for-approval': 'a',
  'output-last-message': 'o',
};
const longOnlyNames = `enable disable remote remote-auth-token-env env local-provider add-dir thread-source
  cyber-access-program output-schema color base commit title`.split(/\s+/);
const stringOptions = Object.fromEntries([
  ...Object.entries(shortNames).map(([name, short]) => [name, { type: 'string', short }]),
  ...longOnlyNames.map((name) => [name, { type: 'string' }]),
]);

/** Returns undefined if `args` starts no session. */
export function parseCodexArguments(args: readonly string[]): CodexArguments | undefined {
  const { tokens } = parseArgs({ args: [...args], options: stringOptions, strict: false, tokens: true });
  const options = tokens.filter((token) => token.kind === 'option');
  const terminatorIndex = tokens.find(({ kind }) => kind === 'option-terminator')?.index ?? args.length;
  const [command = '', subcommand] = tokens.flatMap((token) =>
    token.kind === 'positional' && token.index < terminatorIndex ? token.value : [],
  );
  const hasOption = (...names: string[]) => options.some(({ name }) => names.includes(name));
  const listValues = (optionName: string) =>
    options.flatMap(({ name, rawName, value, inlineValue }) => {
      if (name !== optionName || value === undefined) return [];
      // Codex reads `-c=x` as `-c x`.
      return inlineValue && rawName.length === 2 ? value.replace(/^=/, '') : value;
    });
  const isHeadless = ['exec', 'e', 'review'].includes(command);
  if (hasOption('help', 'h', 'version', 'V') || otherCommands.has(command)) return undefined;
  if (isHeadless && subcommand === 'help') return undefined;

  const lastConfigOption = options.findLast(({ name }) => name === 'config');
  const insertIndex = lastConfigOption ? lastConfigOption.index + (lastConfigOption.inlineValue ? 1 : 2) : 0;
  return {
    isInteractive: !isHeadless,
    isRemote: hasOption('remote', 'cloud'),
    usesLocalModel: hasOption('oss', 'local-provider'),
    cd: listValues('cd').at(-1),
    profile: listValues('profile').at(-1),
    addDirs: listValues('add-dir'),
    overrides: [
      ...listValues('config'),
      ...listValues('enable').map((feature) => `features.${feature}=true`),
      ...listValues('disable').map((feature) => `features.${feature}=false`),
    ],
    ignoresUserConfig: hasOption('ignore-user-config'),
    ignoresRules: hasOption('ignore-rules'),
    mayChangeProject: hasOption('worktree') || (!isHeadless && sessionCommands.has(command) && !hasOption('cd')),
    insertFlags: (flags) => [...args.slice(0, insertIndex), ...flags, ...args.slice(insertIndex)],
  };
}

/** Parses the `key=value` texts of `-c` flags into one config table, as Codex does. The last value of a key wins. */
export function parseOverrides(overrides: readonly string[]): JsonObject {
  const root: JsonObject = Object.create(null);
  for (const override of overrides) {
    const [key = '', text = ''] = override.split(/=(.*)/s, 2).map((part) => part.trim());
    const path = key.split('.');
    const leaf = path.pop() as string;
    let table = root;
    for (const name of path) {
      if (!Object.hasOwn(table, name) || !isObject(table[name])) table[name] = Object.create(null);
      table = table[name] as JsonObject;
    }
    table[leaf] = parseTomlValue(text);
  }
  return root;
}

/** Merges config layers as Codex does: tables are merged, and any other value is replaced. */
export function mergeTables(...tables: readonly JsonObject[]): JsonObject {
  const mergedTable = new Map<string, Json>();
  for (const [key, value] of tables.flatMap((table) => Object.entries(table))) {
    const baseValue = mergedTable.get(key);
    mergedTable.set(key, isObject(baseValue) && isObject(value) ? mergeTables(baseValue, value) : value);
  }
  return Object.fromEntries(mergedTable);
}

/**
 * Returns the `-c` flags that merge `managedConfig` into `userConfig`. Each sets a whole top-level key, because a
 * dotted key cannot express a name that contains a dot, as every hook's key does.
 */
export function createConfigFlags(managedConfig: JsonObject, userConfig: JsonObject = {}): string[] {
  const mergedTable = mergeTables(userConfig, managedConfig);
  return Object.keys(managedConfig).flatMap((key) => ['-c', `${key}=${formatInlineToml(mergedTable[key] as Json)}`]);
}

function parseTomlValue(text: string): Json {
  try {
    return parse(`value=${text}`).value as Json;
  } catch {
    return text.replace(/^["']+|["']+$/g, '');
  }
}

function formatInlineToml(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(formatInlineToml).join()}]`;
  if (!isObject(value)) return JSON.stringify(value).replaceAll('\x7f', '\\u007f');
  const members = Object.entries(value).map(([key, member]) => `${formatInlineToml(key)}=${formatInlineToml(member)}`);
  return `{${members.join()}}`;
}
