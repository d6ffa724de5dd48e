import { globSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import type { ClaudeArguments } from './launch/arguments.ts';
import { pluginName } from './protocol.ts';

export interface ClaudeSettings {
  sandbox?: { enabled?: boolean };
  env?: Record<string, unknown>;
  permissions?: { allow?: string[]; ask?: string[]; deny?: string[] };
  hooks?: Record<string, { matcher?: string }[]>;
  allowManagedPermissionRulesOnly?: boolean;
  enabledPlugins?: Record<string, unknown>;
  disableAllHooks?: boolean;
  allowManagedHooksOnly?: boolean;
  disableSideloadFlags?: boolean;
  pluginConfigs?: Record<string, { options?: Record<string, unknown> }>;
  allowedMcpServers?: unknown;
  deniedMcpServers?: unknown;
  enableAllProjectMcpServers?: boolean;
  enabledMcpjsonServers?: string[];
  disabledMcpjsonServers?: string[];
}

export interface EffectiveSettings extends ClaudeSettings {
  allowManagedModsOnly: boolean;
}

/** The built-in plugin that enforces an organisation's policy on mods. */
const guardPluginId = 'cc-plugin-sec-default@builtin';

export const managedSettingsPath =
  process.platform === 'darwin'
    ? '/Library/Application Support/ClaudeCode/managed-settings.json'
    : '/etc/claude-code/managed-settings.json';

export function getClaudeConfigDirectory(): string {
  return process.env.CLAUDE_CONFIG_DIR || join(homedir(), '.claude');
}

/** Returns the file with the servers of the user and local scopes, and each project's trust. */
export function getClaudeStatePath(): string {
  return join(process.env.CLAUDE_CONFIG_DIR || homedir(), '.claude.json');
}

/** Lists the files of the organisation's settings. Some managed settings are in no file. */
export function listManagedSettingsFiles(): string[] {
  const dropInDir = join(dirname(managedSettingsPath), 'managed-settings.d');
  const dropInFiles = globSync('*.json', { cwd: dropInDir })
    .sort()
    .map((name) => join(dropInDir, name));
  return [managedSettingsPath, ...dropInFiles, join(getClaudeConfigDirectory(), 'remote-settings.json')];
}

/** Approximates the client's settings, for planning a launch. The mod queries the client for permissions. */
export function readEffectiveSettings(
  cwd: string,
  launch: Pick<ClaudeArguments, 'settings' | 'sources'>,
): EffectiveSettings {
  const layers = readSettingsLayers(cwd, launch);
  const managedLayers = listManagedSettingsFiles().map((file) => readSettingsLayer(file, cwd));
  // The client ignores these keys outside managed settings, and any value but `false` enables them.
  const isEnforced = (getValue: (layer: ClaudeSettings) => unknown) =>
    (managedLayers.map(getValue).findLast((value) => value !== undefined) ?? false) !== false;
  const mergedSettings: ClaudeSettings = Object.assign({}, ...layers);
  // A project's shared file cannot re-enable hooks that the user's file disables.
  const nonProjectLayers = readSettingsLayers(cwd, {
    ...launch,
    sources: launch.sources.filter((name) => name !== 'project'),
  });
  return {
    ...mergedSettings,
    sandbox: Object.assign({}, ...layers.map(({ sandbox }) => sandbox)),
    enabledPlugins: Object.assign({}, ...layers.map(({ enabledPlugins }) => enabledPlugins)),
    disableAllHooks: mergedSettings.disableAllHooks || Object.assign({}, ...nonProjectLayers).disableAllHooks,
    allowManagedHooksOnly: isEnforced((layer) => layer.allowManagedHooksOnly),
    allowManagedModsOnly: isEnforced((layer) => layer.pluginConfigs?.[guardPluginId]?.options?.allowManagedModsOnly),
    disableSideloadFlags: isEnforced((layer) => layer.disableSideloadFlags),
  };
}

export const allSources = { sources: ['user', 'project', 'local'] };

/** Returns the layers in ascending precedence. */
export function readSettingsLayers(
  cwd: string,
  { settings, sources }: Pick<ClaudeArguments, 'settings' | 'sources'> = allSources,
): ClaudeSettings[] {
  const files = Object.entries({
    user: join(getClaudeConfigDirectory(), 'settings.json'),
    project: join(cwd, '.claude/settings.json'),
    local: join(cwd, '.claude/settings.local.json'),
  }).flatMap(([source, file]) => (sources.includes(source) ? file : []));
  return [...files, ...(settings ? [settings] : []), ...listManagedSettingsFiles()].map((source) =>
    readSettingsLayer(source, cwd),
  );
}

/** `source` is a path or JSON text. */
export function readSettingsLayer(source: string, cwd: string): ClaudeSettings {
  try {
    const text = /^\s*\{/.test(source) ? source : new TextDecoder().decode(readFileSync(resolve(cwd, source)));
    return { ...JSON.parse(text) };
  } catch {
    // The client reports an invalid file.
    return {};
  }
}

/** Converts a server or tool name to its form in rules and hook matchers. */
export function normalizeName(name: string): string {
  return name.replace(/[^\w-]/g, '_');
}

/** Lists the tools of `server` that an ask or deny rule may match, with `*` as a wildcard. */
export function listRestrictedTools(server: string, layers: readonly ClaudeSettings[]): string[] {
  const serverRule = `mcp__${normalizeName(server)}`;
  const rules = layers.flatMap(({ permissions }) =>
    [permissions?.ask ?? [], permissions?.deny ?? []].flat().map(String),
  );
  const tools = rules.flatMap((rule) => {
    const [pattern = ''] = rule.split('(');
    if (pattern.startsWith(`${serverRule}__`)) return pattern.slice(serverRule.length + 2);
    return pattern === serverRule ||
      (pattern.includes('*') && `${serverRule}__`.startsWith(pattern.split('*')[0] as string))
      ? '*'
      : [];
  });
  return [...new Set(tools)];
}

export function hasOtherPlugins({ enabledPlugins = {} }: Pick<ClaudeSettings, 'enabledPlugins'>): boolean {
  return Object.entries(enabledPlugins).some(([name, isEnabled]) => isEnabled && !name.startsWith(`${pluginName}@`));
}

export function hasMatchingHook(
  settings: { hooks?: Record<string, readonly { matcher?: string }[]> },
  tool: string,
  events: RegExp,
): boolean {
  const groups = Object.entries(settings.hooks ?? {}).flatMap(([event, groups]) => (events.test(event) ? groups : []));
  return groups.some(({ matcher = '' }) => {
    try {
      return new RegExp(matcher.replace(/\s*,\s*/g, '|')).test(tool);
    } catch {
      // `*` matches every tool.
      return true;
    }
  });
}
