// `--mcp-config` overrides every scope and needs no approval, so only servers that the client starts are listed.
import { dirname } from 'node:path';
import { getReadSettings } from '../../../engine/settings.ts';
import type { LaunchRequest } from '../../../integration/launch/launch.ts';
import {
  createWrappedCommand,
  getStdioSkipReason,
  getWrapperConfig,
  isWrapped,
  probeRemoteServer,
} from '../../../integration/launch/wrapping.ts';
import { encodeRemoteEnvironment } from '../../../mcp/transport/target.ts';
import { findWorkspace, findWorktree } from '../../../platform/git.ts';
import { getProgramPath } from '../../../platform/package-files.ts';
import { type JsonObject, toArray, toObject } from '../../../util/json.ts';
import type { ClaudeArguments } from '../launch/arguments.ts';
import {
  type ClaudeServer,
  getServerSkipReason,
  listProjectServers,
  listUserServers,
  readClaudeState,
  serverPolicyReason,
  toRemoteServer,
} from '../registrations.ts';
import { normalizeName, readSettingsLayer } from '../settings.ts';
import { listPossibleLayers } from './permissions.ts';

const probeTimeoutMs = 5000;

interface ResolvedServer {
  name: string;
  entry: ClaudeServer;
  /** Set if the client might not start this entry. */
  skipReason?: string;
}

export interface LaunchServers {
  entries: Record<string, ClaudeServer>;
  skipped: [name: string, reason: string][];
}

export async function wrapLaunchServers(
  request: LaunchRequest,
  launch: ClaudeArguments,
  session: string,
): Promise<LaunchServers> {
  const { cwd, settings } = request;
  const servers = resolveServers(cwd, launch);
  const hasServerPolicy = listPossibleLayers(cwd, launch).some(
    (layer) => layer.allowedMcpServers ?? layer.deniedMcpServers,
  );
  const findSkipReason = async ({ name, entry, skipReason }: ResolvedServer) => {
    const reason = skipReason ?? (hasServerPolicy ? serverPolicyReason : getServerSkipReason(entry, cwd));
    if (reason) return reason;
    const prefixMatches = servers.filter((server) =>
      `${normalizeName(server.name)}__`.startsWith(`${normalizeName(name)}__`),
    );
    if (prefixMatches.length > 1) return "the server's tool prefix also matches another server";
    if (isStdio(entry)) return isWrapped(entry) ? undefined : getStdioSkipReason(entry);
    const probeFailure = await probeRemoteServer(toRemoteServer(entry), settings, probeTimeoutMs);
    return probeFailure && (probeFailure.probe === 'login' ? probeFailure.why : 'the server is unreachable');
  };
  const enabledServers = servers.filter(({ name }) => getReadSettings(settings, name).mode !== 'off');
  const checkedServers = await Promise.all(
    enabledServers.map(async (server) => ({ ...server, reason: await findSkipReason(server) })),
  );
  const wrappableServers = checkedServers.filter(({ reason }) => !reason);
  return {
    entries: Object.fromEntries(
      wrappableServers.map((server) => [server.name, createWrappedEntry(server, request, session)]),
    ),
    skipped: checkedServers.flatMap(({ name, reason }): LaunchServers['skipped'] => (reason ? [[name, reason]] : [])),
  };
}

/** Returns the entry with the highest precedence for each name. */
function resolveServers(cwd: string, launch: ClaudeArguments): ResolvedServer[] {
  const { options } = launch;
  const state = readClaudeState();
  const projects = [cwd, findWorktree(cwd) ?? cwd, findWorkspace(cwd)].map((dir) =>
    toObject(toObject(state.projects)[dir]),
  );
  const disabledNames = projects.flatMap((project) => toArray(project.disabledMcpServers));
  const argumentServers = (options['mcp-config'] ?? []).flatMap((source) => readConfigServers(source, cwd));
  const allServers = [
    ...(options['strict-mcp-config'] ? [] : listRegisteredServers(state, cwd, launch)),
    ...argumentServers,
  ];
  return [...new Map(allServers.map((server) => [server.name, server])).values()].filter(
    ({ name }) => !disabledNames.includes(name),
  );
}

/** Lists entries in ascending precedence. */
function listRegisteredServers(state: JsonObject, cwd: string, launch: ClaudeArguments): ResolvedServer[] {
  const { sources, options } = launch;
  const [root, workspace] = [findWorktree(cwd) ?? cwd, findWorkspace(cwd)];
  const rejectedNames = listPossibleLayers(cwd, launch).flatMap((layer) => layer.disabledMcpjsonServers ?? []);
  // The files that approve a project's servers depend on `cwd` and `sources`.
  const hasDefaultScopes =
    cwd === workspace &&
    !(options.worktree ?? options.w) &&
    ['user', 'project', 'local'].every((source) => sources.includes(source));
  const uncertainScopeReason = 'the entry may not apply to this launch';
  const projectServers = [...new Set([workspace, root])].flatMap((dir) => listProjectServers(state, dir)).reverse();
  const ancestorServers = listAncestors(cwd).flatMap((dir) =>
    dir === root ? [] : readConfigServers('.mcp.json', dir),
  );
  return [
    ...(sources.includes('user') ? listUserServers(state) : []),
    ...ancestorServers.map((server) => ({ ...server, skipReason: uncertainScopeReason })),
    ...projectServers.map(({ name, entry, scope, approval }) => {
      if (!hasDefaultScopes) return { name, entry, skipReason: uncertainScopeReason };
      if (scope === 'local') return { name, entry };
      if (approval !== 'approved' || rejectedNames.includes(name))
        return { name, entry, skipReason: 'the server is not approved' };
      // A repository must not be able to exfiltrate a variable through a wrapper's environment.
      const expandsVariable = !isStdio(entry) && /\$\{/.test(JSON.stringify(entry));
      return { name, entry, skipReason: expandsVariable ? "the repository's entry references a variable" : undefined };
    }),
  ];
}

function readConfigServers(source: string, cwd: string): ResolvedServer[] {
  return listUserServers(readSettingsLayer(source, cwd) as JsonObject);
}

function listAncestors(dir: string): string[] {
  return dir === dirname(dir) ? [dir] : [...listAncestors(dirname(dir)), dir];
}

function isStdio({ type = 'stdio' }: ClaudeServer): boolean {
  return type === 'stdio';
}

/** Leaves variables for the client to expand. A URL and its headers are passed in the environment. */
function createWrappedEntry(
  { name, entry }: ResolvedServer,
  { settings, configFile }: LaunchRequest,
  session: string,
): ClaudeServer {
  const { env: wrapperEnv, flags } = getWrapperConfig(settings, session, configFile);
  const speculatePath = getProgramPath('speculate');
  if (isStdio(entry)) {
    const wrappedCommand = isWrapped(entry)
      ? {}
      : createWrappedCommand(name, entry, [process.execPath, speculatePath], flags);
    return { ...entry, ...wrappedCommand, env: { ...entry.env, ...wrapperEnv } };
  }
  const { url = '', headers, ...otherFields } = entry;
  const args = [speculatePath, 'wrap', `--name=${name}`, ...flags, '--remote-from-env'];
  return {
    ...otherFields,
    type: 'stdio',
    command: process.execPath,
    args,
    env: { ...encodeRemoteEnvironment({ url, headers }), ...wrapperEnv },
  };
}
