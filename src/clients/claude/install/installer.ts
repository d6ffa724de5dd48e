// Installs the plugin with Claude Code's commands, which reformat settings.json and drop rules that the client
// considers invalid, so the user's text is restored afterwards.
import { execFile } from 'node:child_process';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { createLauncherCommand, getLauncherPath } from '../../../integration/launch/wrapping.ts';
import { type ConfigFile, createJsonConfigFile, readConfig } from '../../../integration/setup/config-file.ts';
import {
  type ConfigEdit,
  computeEditsSince,
  createField,
  getApplyEdits,
  getChangeStatus,
  isSameValue,
  revertChanges,
} from '../../../integration/setup/fields.ts';
import type { Installer, InstallPlan, PlanRequest } from '../../../integration/setup/installer.ts';
import { formatSyncLine, writeInstalledFiles } from '../../../integration/setup/launcher.ts';
import type { ConfigChange } from '../../../integration/setup/record.ts';
import { createPrivateDirectory } from '../../../platform/files.ts';
import { withLock } from '../../../platform/state-file.ts';
import { memoize } from '../../../util/collections.ts';
import { UserError } from '../../../util/errors.ts';
import { type JsonObject, toArray, toObject } from '../../../util/json.ts';
import { createInstalledHookGroups, installedSessionName } from '../fallback/hooks.ts';
import { getHooksUnavailableReason, getModsUnavailableReason } from '../launch/mod-support.ts';
import { createPluginFiles } from '../plugin.ts';
import { pluginId, pluginName } from '../protocol.ts';
import {
  allSources,
  getClaudeConfigDirectory,
  getClaudeStatePath,
  managedSettingsPath,
  readEffectiveSettings,
} from '../settings.ts';
import { planServerChanges } from './servers.ts';

/** `originalText` is the content of settings.json before the installation. */
async function installPlugin(binary: string, change: ConfigChange, originalText: string): Promise<void> {
  const settings = createJsonConfigFile(change.file);
  try {
    await addMarketplace(binary, change);
    await runPluginCommand(binary, ['install', pluginId, '--scope', 'user']);
  } catch (error) {
    await restoreSettings(binary, change, originalText);
    throw error;
  }
  const userEdits = await computeUserEdits(binary, change, originalText);
  await settings.write([...userEdits, ...getApplyEdits(settings.parse(originalText), change.fields)], originalText);
}

/** Recovers from a failed or killed `installPlugin`, and preserves the user's later changes. */
async function restoreSettings(binary: string, change: ConfigChange, originalText: string): Promise<void> {
  const settings = createJsonConfigFile(change.file);
  if (getChangeStatus(readConfig(settings), change.fields) === 'absent') return;
  await settings.write(await computeUserEdits(binary, change, originalText), originalText);
}

/** Computes the edits from `originalText` to the current settings, excluding the plugin and the dropped rules. */
async function computeUserEdits(binary: string, change: ConfigChange, originalText: string): Promise<ConfigEdit[]> {
  const settings = createJsonConfigFile(change.file);
  const originalSettings = settings.parse(originalText);
  const currentSettings = revertChanges(readConfig(settings), [change]);
  return isSameValue(currentSettings, originalSettings)
    ? []
    : computeEditsSince(await rewriteWithClient(binary, change, originalText), currentSettings, originalSettings);
}

/** Has the client rewrite a copy, which distinguishes the rules that the client drops from those the user removed. */
async function rewriteWithClient(binary: string, change: ConfigChange, originalText: string): Promise<JsonObject> {
  // The copy may contain secrets. Its name is fixed, so that recovery deletes a copy that a kill orphaned.
  const tempDir = createPrivateDirectory(`${getMarketplacePath(change)}-trial`);
  try {
    const settingsCopy = createJsonConfigFile(join(tempDir, 'settings.json'));
    writeFileSync(settingsCopy.path, originalText || '{}');
    const env = { ...process.env, CLAUDE_CONFIG_DIR: tempDir, CLAUDE_CODE_PLUGIN_CACHE_DIR: undefined };
    if (existsSync(binary)) await addMarketplace(binary, change, env);
    return revertChanges(readConfig(settingsCopy), [change]);
  } finally {
    rmSync(tempDir, { recursive: true, force: true });
  }
}

/** Requires that the settings no longer list the plugin, so that the client does not rewrite them. */
async function removePlugin(binary: string): Promise<void> {
  // `plugin uninstall` would record the plugin as declined.
  if (existsSync(binary) && (await hasMarketplace(binary)))
    await runPluginCommand(binary, ['marketplace', 'remove', pluginName]);
  rmSync(join(getClaudeConfigDirectory(), 'plugins/cache', pluginName), { recursive: true, force: true });
}

async function hasMarketplace(binary: string): Promise<boolean> {
  const { stdout } = await runPluginCommand(binary, ['marketplace', 'list', '--json']);
  return toArray(JSON.parse(stdout)).some((marketplace) => toObject(marketplace).name === pluginName);
}

function getMarketplacePath({ fields }: ConfigChange): string {
  return String(toObject(toObject(fields[0]?.after).source).path);
}

function addMarketplace(binary: string, change: ConfigChange, env?: NodeJS.ProcessEnv): Promise<unknown> {
  return runPluginCommand(binary, ['marketplace', 'add', getMarketplacePath(change), '--scope', 'user'], env);
}

function runPluginCommand(binary: string, args: string[], env?: NodeJS.ProcessEnv): Promise<{ stdout: string }> {
  const execution = promisify(execFile)(binary, ['plugin', ...args], { cwd: '/', env, timeout: 60_000 });
  return execution.catch(({ stderr, message }) => {
    throw new UserError(`\`claude plugin ${args[0]}\` failed: ${stderr?.trim() || message}`);
  });
}

function createClaudeConfigFile(path: string): ConfigFile {
  const file = createJsonConfigFile(path);
  // Claude Code takes the same lock.
  return path === getClaudeStatePath() ? { ...file, withLock: (action) => withLock(path, action) } : file;
}

export function createClaudeInstaller(binary: string): Installer {
  return {
    wrapperVariables: `SPECULATE_SESSION="\${SPECULATE_SESSION:-${installedSessionName}}"`,
    getConfigFile: memoize(createClaudeConfigFile, (path) => path),
    createPlan: async (request) => planClaudeInstall(binary, request),
    async apply(change, originalText) {
      if (change.kind === 'plugin') await installPlugin(binary, change, originalText);
      return change.kind === 'plugin';
    },
    async recover(change, originalText) {
      if (change.kind === 'plugin') await restoreSettings(binary, change, originalText);
    },
    async revert({ kind }, revertEdits) {
      await revertEdits();
      if (kind === 'plugin') await removePlugin(binary);
    },
    close() {},
  };
}

function planClaudeInstall(binary: string, { record, settings, cwd, readBaseline }: PlanRequest): InstallPlan {
  const { dir, choices } = record;
  const file = join(getClaudeConfigDirectory(), 'settings.json');
  const [userSettings, state] = [readBaseline(file), readBaseline(getClaudeStatePath())];
  // The installation applies to every project, so project settings are ignored.
  const globalSettings = readEffectiveSettings(cwd, { sources: ['user'] });
  const modsUnavailableReason = getModsUnavailableReason(binary, globalSettings);
  const hooksUnavailableReason = getHooksUnavailableReason(globalSettings);
  const wraps = !hooksUnavailableReason && (choices.wrap || modsUnavailableReason !== undefined);
  const serverPlan = wraps ? planServerChanges(state, dir) : { servers: [], skipped: [] };
  const marketplaceDir = join(dir, 'marketplace');
  const mark = pluginName;
  const fields = [
    createField(userSettings, ['extraKnownMarketplaces', pluginName], {
      after: { source: { source: 'directory', path: marketplaceDir } },
      mark,
    }),
    createField(userSettings, ['enabledPlugins', pluginId], { after: true, mark }),
  ];
  const { command, args } = createLauncherCommand(dir, 'sidecar');
  const options = { sidecar: [command, ...args], statsTool: settings.statsTool, observes: choices.observe !== 'off' };
  const marketplaceManifest = {
    name: pluginName,
    owner: { name: 'Speculate' },
    plugins: [{ name: pluginName, source: './plugin' }],
  };
  return {
    managedChanges: hooksUnavailableReason ? [] : [{ kind: 'plugin', name: pluginId, file, fields }],
    ...serverPlan,
    wrapsServers: wraps,
    hooksUnavailableReason,
    checksUnavailableReason: modsUnavailableReason,
    isolationUnavailableReason: readEffectiveSettings(cwd, allSources).sandbox?.enabled
      ? "Claude Code's sandbox is enabled"
      : undefined,
    serversKey: 'mcpServers',
    sourceFiles: [file, managedSettingsPath, binary],
    writeFiles(skipped) {
      // A name that is unwrapped in any project may be unwrapped in the current one, where hooks must report its calls.
      const names = serverPlan.servers.map(({ change }) => change.name);
      const wrappedServers = names.filter((name) => !skipped.some((server) => server.name === name));
      const hooks = wrappedServers.length > 0 ? createInstalledHookGroups(settings, dir, wrappedServers) : {};
      writeInstalledFiles(marketplaceDir, { '.claude-plugin/marketplace.json': JSON.stringify(marketplaceManifest) });
      writeInstalledFiles(
        join(marketplaceDir, 'plugin'),
        createPluginFiles(settings, options, {
          hookCommand: ['/bin/sh', getLauncherPath(dir), 'claude-hook'],
          sessionStartLine: formatSyncLine(dir),
          includesMod: !modsUnavailableReason,
          hooks,
        }),
      );
    },
  };
}
