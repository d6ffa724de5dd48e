// Reads Claude Code's registered MCP servers from its files, because `claude mcp get` would start each server.
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { RemoteServer } from '../../integration/launch/wrapping.ts';
import type { RegisteredRemote } from '../../integration/setup/installer.ts';
import { createUrlTarget, hasAuthorization } from '../../mcp/transport/target.ts';
import { isObject, type Json, type JsonObject, toArray, toObject } from '../../util/json.ts';
import { getClaudeStatePath, managedSettingsPath, readSettingsLayer, readSettingsLayers } from './settings.ts';

export interface ClaudeServer {
  type?: string;
  command?: string;
  args?: string[];
  env?: Record<string, string>;
  url?: string;
  headers?: Record<string, string>;
  headersHelper?: string;
  oauth?: Json;
}

export interface Registration {
  name: string;
  /** For equal names, the precedence is local, then project, then user. */
  scope: 'user' | 'project' | 'local';
  entry: ClaudeServer;
  /** Always `approved`, except for a server in `.mcp.json`. */
  approval: 'approved' | 'pending' | 'rejected';
}

export const serverPolicyReason = 'a policy restricts server commands';
/** Returns an empty object if the file is unreadable. */
export function readClaudeState(): JsonObject {
  return readSettingsLayer(getClaudeStatePath(), '/') as JsonObject;
}

export function listUserServers(state: JsonObject): Registration[] {
  return parseServers(state, 'user');
}

/** Lists the local and project scopes. `root` is the git root, or the launch's working directory outside git. */
export function listProjectServers(state: JsonObject, root: string): Registration[] {
  const project = toObject(toObject(state.projects)[root]);
  const layers = [project, ...(readSettingsLayers(root) as JsonObject[])];
  const isListed = (key: string, name: string) => layers.some((layer) => toArray(layer[key]).includes(name));
  const enablesAll =
    layers.findLast((layer) => 'enableAllProjectMcpServers' in layer)?.enableAllProjectMcpServers === true;
  const projectServers = parseServers(readSettingsLayer('.mcp.json', root) as JsonObject, 'project').map(
    (server): Registration => {
      if (isListed('disabledMcpjsonServers', server.name)) return { ...server, approval: 'rejected' };
      // A repository's settings can approve its servers, but apply only if the user trusts the repository.
      const isApproved =
        project.hasTrustDialogAccepted === true && (enablesAll || isListed('enabledMcpjsonServers', server.name));
      return { ...server, approval: isApproved ? 'approved' : 'pending' };
    },
  );
  return [...parseServers(project, 'local'), ...projectServers];
}

/** Returns a reason if wrapping the server would change its behaviour or bypass a policy. */
export function getServerSkipReason(
  { type = 'stdio', command, url, headersHelper, oauth }: ClaudeServer,
  root: string,
) {
  const hasServerPolicy = readSettingsLayers(root).some((layer) => layer.allowedMcpServers ?? layer.deniedMcpServers);
  if (hasServerPolicy || existsSync(join(dirname(managedSettingsPath), 'managed-mcp.json'))) return serverPolicyReason;
  if (type === 'stdio') return typeof command === 'string' ? undefined : 'the entry has no command';
  if (!['http', 'streamable-http'].includes(type)) return `the transport ${type} is unsupported`;
  if (headersHelper) return 'the entry sets headersHelper';
  if (oauth) return 'the entry has custom OAuth settings';
  return typeof url === 'string' ? undefined : 'the entry has no URL';
}

export function toRemoteServer({ url = '', headers = {} }: ClaudeServer): RemoteServer {
  const hasStaticToken = hasAuthorization(headers);
  try {
    return { hasStaticToken, target: createUrlTarget(url, Object.entries(headers)) };
  } catch {
    return { hasStaticToken };
  }
}

function parseServers({ mcpServers }: JsonObject, scope: Registration['scope']): Registration[] {
  const entries = Object.entries(toObject(mcpServers));
  return entries.map(([name, entry]) => ({ name, scope, entry: toObject(entry), approval: 'approved' }));
}

function listAllProjectServers(state: JsonObject): Registration[] {
  return Object.keys(toObject(state.projects)).flatMap((root) => listProjectServers(state, root));
}

/** Returns the server entries of all scopes. Claude Code rewrites their file constantly, for unrelated reasons. */
export function readServerState(): unknown[] {
  const state = readClaudeState();
  return [state.mcpServers, ...listAllProjectServers(state)];
}

export function listClaudeRemotes(revert: (config: JsonObject, file: string) => JsonObject): RegisteredRemote[] {
  const state = revert(readClaudeState(), getClaudeStatePath());
  const servers = [...listUserServers(state), ...listAllProjectServers(state)];
  return servers.flatMap(({ name, approval, entry: { type, url, headers = {} } }) =>
    url && approval === 'approved' && type?.endsWith('http') && isObject(headers)
      ? { name, url, headers, hasStaticToken: hasAuthorization(headers) }
      : [],
  );
}
