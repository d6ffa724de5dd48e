// Without the mod the client cannot be queried. This module reads its rules, and accepts only literal allow rules.
import type { McpRead } from '../../../engine/operation.ts';
import type { PermissionDecision } from '../../../host/client.ts';
import { findWorkspace, findWorktree } from '../../../platform/git.ts';
import { toObject } from '../../../util/json.ts';
import type { ClaudeArguments } from '../launch/arguments.ts';
import { readClaudeState } from '../registrations.ts';
import {
  allSources,
  type ClaudeSettings,
  hasMatchingHook,
  hasOtherPlugins,
  listManagedSettingsFiles,
  listRestrictedTools,
  normalizeName,
  readSettingsLayer,
  readSettingsLayers,
} from '../settings.ts';

export interface RuleSources {
  cwd: string;
  launch: ClaudeArguments;
  /** The allow rules of an untrusted project are ignored. */
  isProjectTrusted: boolean;
}

export function hasAcceptedTrustDialog(cwd: string): boolean {
  return toObject(toObject(readClaudeState().projects)[findWorktree(cwd) ?? cwd]).hasTrustDialogAccepted === true;
}

/** Lists every layer that the client may load. An extra layer can only add restrictions. */
export function listPossibleLayers(cwd: string, { settings, options }: ClaudeArguments): ClaudeSettings[] {
  const roots = new Set([cwd, findWorktree(cwd) ?? cwd, findWorkspace(cwd)]);
  const deny = parseRules(options.disallowedTools, options['disallowed-tools']);
  const argumentLayers = settings ? [readSettingsLayer(settings, cwd)] : [];
  return [
    ...[...roots].flatMap((root) => readSettingsLayers(root, allSources)),
    ...argumentLayers,
    { permissions: { deny } },
  ];
}

/** The settings do not list a plugin's hooks, so any other plugin counts. */
export function mayHavePluginHooks(cwd: string, launch: ClaudeArguments): boolean {
  const pluginSource =
    launch.options['plugin-dir'] ?? launch.options['plugin-url'] ?? process.env.CLAUDE_CODE_PLUGIN_DIRS;
  return Boolean(pluginSource) || listPossibleLayers(cwd, launch).some(hasOtherPlugins);
}

/** Rereads the settings files on each call, because the client reloads them when they change. */
export function checkReadPermission(
  { server, tool }: McpRead,
  mode: string | undefined,
  sources: RuleSources,
): PermissionDecision {
  const { cwd, launch } = sources;
  const layers = listPossibleLayers(cwd, launch);
  const isRestricted = listRestrictedTools(server, layers).some((pattern) => {
    const literals = pattern.split('*').map(normalizeName);
    return new RegExp(`^${literals.join('.*')}$`).test(normalizeName(tool));
  });
  const prefix = `mcp__${normalizeName(server)}`;
  const name = `${prefix}__${normalizeName(tool)}`;
  // Auto mode ignores server-wide rules.
  const matchingRules = mode === 'auto' ? [name] : [name, prefix, `${prefix}__*`];
  const isAllowed =
    mode === 'bypassPermissions' || listAllowRules(sources).some((rule) => matchingRules.includes(rule));
  const hasUserHook = layers.some((layer) => hasOtherPlugins(layer) || hasMatchingHook(layer, name, /^PreToolUse$/));
  return { status: isAllowed && !isRestricted ? 'allowed' : 'refused', hasUserHook };
}

function listAllowRules({ cwd, launch, isProjectTrusted }: RuleSources): string[] {
  const collectRules = (layers: ClaudeSettings[]) => layers.flatMap(({ permissions }) => permissions?.allow ?? []);
  const managedLayers = listManagedSettingsFiles().map((file) => readSettingsLayer(file, cwd));
  if (managedLayers.some((layer) => layer.allowManagedPermissionRulesOnly)) return collectRules(managedLayers);
  const sources = launch.sources.filter((source) => isProjectTrusted || source === 'user');
  const argumentRules = parseRules(launch.options.allowedTools, launch.options['allowed-tools']);
  return [...collectRules(readSettingsLayers(cwd, { ...launch, sources })), ...argumentRules];
}

/** Commas and spaces separate rules, except within parentheses. */
function parseRules(...lists: (string[] | undefined)[]): string[] {
  return lists.flatMap((words = []) => words.flatMap((word) => word.match(/(\([^)]*\)?|[^\s,(])+/g) ?? []));
}
