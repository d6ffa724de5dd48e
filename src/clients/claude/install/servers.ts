import { createLauncherCommand, getStdioSkipReason } from '../../../integration/launch/wrapping.ts';
import { createField } from '../../../integration/setup/fields.ts';
import { getRequiredLogin, type InstallPlan, type ServerCandidate } from '../../../integration/setup/installer.ts';
import { encodeRemoteEnvironment } from '../../../mcp/transport/target.ts';
import { toHashedFileName } from '../../../platform/git.ts';
import { isObject, type JsonObject, toObject } from '../../../util/json.ts';
import {
  type ClaudeServer,
  getServerSkipReason,
  listProjectServers,
  listUserServers,
  type Registration,
  toRemoteServer,
} from '../registrations.ts';
import { getClaudeStatePath, listRestrictedTools, readSettingsLayers } from '../settings.ts';

const approvalSkipReasons = {
  pending: 'the server is not approved yet',
  rejected: 'the server was rejected',
  approved: undefined,
};

/** `state` is `.claude.json` without Speculate's changes. `.mcp.json` is shared with other users, and never edited. */
export function planServerChanges(state: JsonObject, dir: string): Pick<InstallPlan, 'servers' | 'skipped'> {
  const serverPlan: Pick<InstallPlan, 'servers' | 'skipped'> = { servers: [], skipped: [] };
  const roots = Object.keys(toObject(state.projects));
  const addServer = (server: Registration, project?: string, scopeSkipReason?: string) => {
    const { name, entry, approval } = server;
    const skipReason =
      scopeSkipReason ??
      approvalSkipReasons[approval] ??
      validateEntry(entry) ??
      getServerSkipReason(entry, project ?? '/') ??
      (entry.command && getStdioSkipReason(entry));
    if (skipReason) serverPlan.skipped.push({ name, project, why: skipReason });
    else
      serverPlan.servers.push({
        ...createCandidate(state, server, dir, project),
        deny: readRestrictedTools(name, project ? [project] : roots),
      });
  };
  for (const server of listUserServers(state)) addServer(server);
  for (const root of roots) {
    const servers = listProjectServers(state, root);
    const localNames = servers.filter(({ scope }) => scope === 'local').map(({ name }) => name);
    for (const server of servers) {
      if (server.scope === 'local') addServer(server, root, 'the server is in the local scope');
      else if (!localNames.includes(server.name)) addServer(server, root);
    }
  }
  return serverPlan;
}

function validateEntry({ args = [], env = {}, headers = {} }: ClaudeServer): string | undefined {
  const isValid = Array.isArray(args) && isObject(env) && isObject(headers);
  return isValid ? undefined : '"args" must be a list, and "env" and "headers" must be objects';
}

function createCandidate(
  state: JsonObject,
  { name, entry }: Registration,
  dir: string,
  project?: string,
): Omit<ServerCandidate, 'deny'> {
  const key = project ? `copy-${toHashedFileName(`${project}\n${name}`)}` : `server-${name}`;
  const { command, args = [], url = '', headers } = entry;
  const isStdio = (entry.type ?? 'stdio') === 'stdio';
  const wrappedEntry = isStdio
    ? createLauncherCommand(dir, 'stdio', key, command as string, ...args)
    : {
        type: 'stdio',
        ...createLauncherCommand(dir, 'http', key),
        env: encodeRemoteEnvironment({ url, headers }),
        url: undefined,
        headers: undefined,
      };
  const fields = project
    ? [
        createField(state, ['projects', project, 'mcpServers', name], {
          after: JSON.parse(JSON.stringify({ ...entry, ...wrappedEntry })),
        }),
      ]
    : Object.entries(wrappedEntry).map(([field, after]) => createField(state, ['mcpServers', name, field], { after }));
  const remote = isStdio ? undefined : toRemoteServer(entry);
  const login = remote && getRequiredLogin(remote);
  return {
    remote,
    change: { kind: project ? 'copy' : 'server', name, key, project, file: getClaudeStatePath(), fields, login },
  };
}

/** Returns the tools of `server` that an ask or deny rule matches in any of the projects at `roots`. */
function readRestrictedTools(server: string, roots: readonly string[]): string[] {
  const layers = ['/', ...roots].flatMap((root) => readSettingsLayers(root));
  return listRestrictedTools(server, layers);
}
