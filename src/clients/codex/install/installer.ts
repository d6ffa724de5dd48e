import { realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { stringify } from 'smol-toml';
import { getStateDirectory } from '../../../config/paths.ts';
import { formatStartupLine } from '../../../host/ipc/session-address.ts';
import { createLauncherCommand } from '../../../integration/launch/wrapping.ts';
import {
  type ConfigFile,
  createJsonConfigFile,
  editFile,
  readConfig,
  readConfigText,
} from '../../../integration/setup/config-file.ts';
import {
  type ConfigEdit,
  containsMarker,
  createField,
  findValue,
  getApplyEdits,
} from '../../../integration/setup/fields.ts';
import type { Installer, InstallPlan, PlanRequest } from '../../../integration/setup/installer.ts';
import { formatSyncLine, writeInstalledFiles } from '../../../integration/setup/launcher.ts';
import type { ConfigChange } from '../../../integration/setup/record.ts';
import { toArray, toObject } from '../../../util/json.ts';
import { splitWords } from '../../../util/text.ts';
import { type ListedHook, type ResolvedConfig, readResolvedConfig } from '../config.ts';
import { getCodexHome } from '../home.ts';
import {
  createHookServerEntry,
  getHooksUnavailableReason,
  hookGroups,
  hookServerName,
  isSpeculateHook,
  syncMarker,
} from '../hooks.ts';
import { createShellStartup, getStartupUnavailableReason } from '../launch/shell-startup.ts';
import { createCodexConfigFile } from './config-file.ts';
import { planCodexServers } from './servers.ts';

export function createCodexInstaller(binary: string): Installer {
  const file = createCodexConfigFile(join(getCodexHome(), 'config.toml'), binary);
  const hooksFile = createJsonConfigFile(getHooksJsonPath());
  const getConfigFile = (path: string) => (path === hooksFile.path ? hooksFile : file);
  return {
    // Without a host, a wrapper cannot observe commands and edits, so this variable then disables prefetching.
    wrapperVariables: 'SPECULATE_NEEDS_HOST=1',
    getConfigFile,
    createPlan: (request) => planCodexInstall(file, binary, request),
    async apply({ kind, fields, file: path }, text) {
      if (kind !== 'hooks' || path !== file.path) return false;
      const config = file.parse(text);
      if (!fields.some(({ path }) => findValue(config, path))) return false;
      // Codex's API cannot append to an array, and would rewrite the user's hooks on one line without their comments.
      const hooksToml = stringify({ hooks: Object.fromEntries(fields.map(({ path, adds }) => [path[1], adds])) });
      await editFile(file, text, getApplyEdits(config, fields), `${text.replace(/(?<!\n)$/, '\n')}\n${hooksToml}`);
      return true;
    },
    revert: (change, revertEdits) =>
      change.kind === 'hooks' ? removeHooks(file, getConfigFile(change.file), change, revertEdits) : revertEdits(),
    close: file.close,
  };
}

function getHooksJsonPath(): string {
  return join(getCodexHome(), 'hooks.json');
}

async function planCodexInstall(
  file: ConfigFile,
  binary: string,
  { record, settings, cwd, readBaseline }: PlanRequest,
): Promise<InstallPlan> {
  const { dir, shell } = record;
  const userConfig = readBaseline(file.path);
  // Codex cannot load in a project that gives a wrapped server a URL, until that server is unwrapped.
  const resolvedConfig = await readResolvedConfig({ binary, cwd }).catch(() =>
    readResolvedConfig({ binary, cwd: '/' }),
  );
  const servers = planCodexServers(file.path, userConfig, resolvedConfig, dir);
  // Codex does not list Speculate's hooks before they are saved.
  const hooksUnavailableReason = getHooksUnavailableReason({
    ...resolvedConfig,
    hooks: [{ server: hookServerName } as ListedHook],
  });
  const shouldRunChecks = settings.checks.enabled && !hooksUnavailableReason;
  const checksUnavailableReason = shouldRunChecks
    ? getStartupUnavailableReason(getStateDirectory(settings), [], userConfig)
    : hooksUnavailableReason;
  const startupLine = formatStartupLine(settings, `codex-\${CODEX_SESSION_ID-}`);
  const startup = createShellStartup(join(dir, 'shell'), startupLine, userConfig, shell);
  const variableChanges = Object.entries(shouldRunChecks && !checksUnavailableReason ? startup.set : {}).map(
    ([name, after]): ConfigChange => {
      const fields = [createField(userConfig, ['shell_environment_policy', 'set', name], { after })];
      return { kind: 'variable', name, file: file.path, fields };
    },
  );
  return {
    ...servers,
    managedChanges: [
      ...(hooksUnavailableReason ? [] : planHookChanges(file.path, readBaseline, dir)),
      ...variableChanges,
    ],
    ...(hooksUnavailableReason && { servers: [], skipped: [] }),
    wrapsServers: !hooksUnavailableReason,
    hooksUnavailableReason,
    checksUnavailableReason,
    trusted: areHooksTrusted(resolvedConfig),
    serversKey: 'mcp_servers',
    sourceFiles: [file.path, ...servers.sourceFiles],
    writeFiles: () => writeInstalledFiles(join(dir, 'shell'), startup.files),
  };
}

function areHooksTrusted({ hooks }: ResolvedConfig): boolean {
  const speculateHooks = hooks.filter(isSpeculateHook);
  return (
    speculateHooks.length > 0 &&
    speculateHooks.every(({ enabled, trustStatus }) => enabled && trustStatus === 'trusted')
  );
}

function planHookChanges(file: string, readBaseline: PlanRequest['readBaseline'], dir: string): ConfigChange[] {
  const { command, args } = createLauncherCommand(dir, 'hooks');
  const mark = hookServerName;
  const entry = createField(readBaseline(file), ['mcp_servers', mark], {
    after: createHookServerEntry([command, ...args]),
    mark,
  });
  const syncHook = { type: 'command', command: `${formatSyncLine(dir)} ${syncMarker}`, async: true, timeout: 60 };
  const groups = Object.entries({ ...hookGroups, SessionStart: [{ hooks: [syncHook] }] });
  // Codex warns at every startup if both config.toml and hooks.json contain hooks.
  const hooksFile = readBaseline(getHooksJsonPath()).hooks ? getHooksJsonPath() : file;
  const fields = groups.map(([event, adds]) => createField(readBaseline(hooksFile), ['hooks', event], { adds, mark }));
  return [
    { kind: 'hook-server', name: hookServerName, file, fields: [entry] },
    { kind: 'hooks', name: 'hooks', file: hooksFile, fields },
  ];
}

/** Codex keys a hook's trust by its index. Removes the trust of Speculate's hooks, and renumbers that of later hooks. */
async function removeHooks(
  file: ConfigFile,
  source: ConfigFile,
  { fields }: ConfigChange,
  revertEdits: () => Promise<void>,
) {
  const config = readConfig(source);
  const states = toObject(findValue(readConfig(file), ['hooks', 'state']));
  const getStatePath = (key: string) => ['hooks', 'state', key];
  const [removals, oldKeyRemovals, newKeyInsertions]: [ConfigEdit[], ConfigEdit[], ConfigEdit[]] = [[], [], []];
  for (const { path } of fields) {
    const isSpeculateGroup = toArray(findValue(config, path)).map((group) => containsMarker(group, hookServerName));
    const keySuffix = `/${basename(source.path)}:${splitWords(path[1] as string).join('_')}:`;
    for (const [key, state] of Object.entries(states)) {
      const [, prefix = '', group = '', hook] = key.match(/^(.*:)(\d+):(\d+)$/) ?? [];
      if (!prefix.endsWith(keySuffix) || !isDirectoryOfFile(prefix.slice(0, -keySuffix.length), file)) continue;
      const shift = isSpeculateGroup.slice(0, Number(group)).filter(Boolean).length;
      if (isSpeculateGroup[Number(group)]) removals.push([getStatePath(key)]);
      else if (shift > 0) {
        oldKeyRemovals.push([getStatePath(key)]);
        newKeyInsertions.push([getStatePath(`${prefix}${Number(group) - shift}:${hook}`), state]);
      }
    }
  }
  const removesAllStates = removals.length > 0 && removals.length === Object.keys(states).length;
  const hasOnlyStates = Object.keys(toObject(readConfig(file).hooks)).length === 1;
  await editFile(
    file,
    readConfigText(file.path),
    removesAllStates ? [[hasOnlyStates ? ['hooks'] : ['hooks', 'state']]] : removals,
  );
  await revertEdits();
  await editFile(file, readConfigText(file.path), [...oldKeyRemovals, ...newKeyInsertions]);
}

function isDirectoryOfFile(directory: string, { path }: ConfigFile): boolean {
  return [dirname(path), realpathSync(dirname(path))].includes(directory);
}
