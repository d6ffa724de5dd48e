import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { createLauncherCommand, getStdioSkipReason } from '../../../integration/launch/wrapping.ts';
import { readConfigText } from '../../../integration/setup/config-file.ts';
import { createField, findValue } from '../../../integration/setup/fields.ts';
import { getRequiredLogin, type InstallPlan, type ServerCandidate } from '../../../integration/setup/installer.ts';
import { decodeRemoteEnvironment, encodeRemoteEnvironment } from '../../../mcp/transport/target.ts';
import { type JsonObject, toArray, toObject } from '../../../util/json.ts';
import type { CodexConfig, ResolvedConfig, ServerEntry } from '../config.ts';
import { certificateVariables, getProxyMismatchReason } from '../launch/network.ts';
import { authKeyPattern, getServerSkipReason, hasConfiguredToken, restrictedServerReason } from '../server-entries.ts';
import { isAutoApproved } from '../session/rules.ts';
import { parseToml } from './config-file.ts';

const httpKeys = ['url', 'bearer_token_env_var', 'http_headers', 'env_http_headers'];
const launchKeys = ['command', 'args', 'environment_id', ...httpKeys];
/** Codex passes few variables to a server by default. These select the proxy, the CAs and the browser for OAuth. */
const networkVariables = [
  ...['http_proxy', 'https_proxy', 'all_proxy', 'no_proxy'].flatMap((name) => [name, name.toUpperCase()]),
  ...certificateVariables,
  ...['BROWSER', 'DISPLAY', 'WAYLAND_DISPLAY'],
];

export function planCodexServers(file: string, userConfig: JsonObject, resolvedConfig: ResolvedConfig, dir: string) {
  const otherLayers = listOtherLayers(file, userConfig, resolvedConfig);
  const plan: Pick<InstallPlan, 'servers' | 'skipped' | 'sourceFiles'> = {
    servers: [],
    skipped: [],
    sourceFiles: otherLayers.map(({ path }) => path),
  };
  const userServers = (userConfig as CodexConfig).mcp_servers ?? {};
  for (const [name, entry] of Object.entries(userServers)) {
    if (entry.enabled === false) continue;
    const layers = otherLayers.filter(({ servers }) => servers[name]);
    // Codex merges layers key by key, so another layer's launch keys would be mixed with the wrapper's.
    const overridingLayer = layers.find(({ servers }) =>
      Object.keys(servers[name] ?? {}).some((key) => launchKeys.includes(key) || authKeyPattern.test(key)),
    );
    const skipReason =
      getServerSkipReason(entry) ??
      (entry.command ? getStdioSkipReason(entry) : getProxyMismatchReason(`${entry.url}`)) ??
      (overridingLayer && `${overridingLayer.path} redefines the server`) ??
      (resolvedConfig.requirements && restrictedServerReason);
    const deny = [entry, ...layers.map(({ servers }) => servers[name] as ServerEntry)].flatMap(listDeniedTools);
    if (skipReason) plan.skipped.push({ name, why: skipReason });
    else plan.servers.push({ ...createCandidate(file, userConfig, name, entry, dir), deny });
  }
  for (const { path, servers, project } of otherLayers) {
    const names = Object.keys(servers).filter((name) => !userServers[name] && servers[name]?.enabled !== false);
    plan.skipped.push(...names.map((name) => ({ name, project, why: `the server is defined in ${path}` })));
  }
  return plan;
}

function createCandidate(
  file: string,
  userConfig: JsonObject,
  name: string,
  entry: ServerEntry,
  dir: string,
): Omit<ServerCandidate, 'deny'> {
  const key = `server-${name}`;
  const getFieldPath = (field: string) => ['mcp_servers', name, field];
  const createFields = (values: Record<string, JsonObject[string] | undefined>) =>
    Object.entries(values).map(([field, after]) => createField(userConfig, getFieldPath(field), { after }));
  const createEnvVarsFields = (names: string[]) => {
    const adds = [...new Set(names)].filter(
      (name) => !toArray(findValue(userConfig, getFieldPath('env_vars'))).includes(name),
    );
    return adds.length > 0 ? [createField(userConfig, getFieldPath('env_vars'), { adds })] : [];
  };
  if (entry.command) {
    const fields = createFields(createLauncherCommand(dir, 'stdio', key, entry.command, ...(entry.args ?? [])));
    return {
      change: { kind: 'server', name, key, file, fields: [...fields, ...createEnvVarsFields(['SPECULATE_DISABLE'])] },
    };
  }
  const {
    url = '',
    http_headers: headers,
    env_http_headers: headerVariables,
    bearer_token_env_var: bearerVariable,
  } = entry;
  const env = encodeRemoteEnvironment({ url, headers, headerVariables, bearerVariable });
  const variables = [...(bearerVariable ? [bearerVariable] : []), ...Object.values(headerVariables ?? {})];
  const fields = [
    ...createFields({
      ...createLauncherCommand(dir, 'http', key),
      env,
      ...Object.fromEntries(httpKeys.map((field) => [field, undefined])),
    }),
    ...createEnvVarsFields([...variables, ...networkVariables, 'SPECULATE_DISABLE']),
  ];
  // A response that rejects the missing token still shows that the server is reachable.
  const tokenOverride = bearerVariable && process.env[bearerVariable] ? {} : { SPECULATE_BEARER_FROM: '' };
  const remote = {
    target: decodeRemoteEnvironment({ ...process.env, ...env, ...tokenOverride }),
    hasStaticToken: hasConfiguredToken(entry),
  };
  return { remote, change: { kind: 'server', name, key, file, fields, login: getRequiredLogin(remote) } };
}

function listDeniedTools(entry: ServerEntry): string[] {
  const policy = { ...entry, enabled: true, enabled_tools: undefined };
  const namedTools = [...Object.keys(entry.tools ?? {}), ...(entry.disabled_tools ?? [])];
  return [...namedTools, '*'].filter((tool) => !isAutoApproved(policy, tool, true));
}

/** Lists every other layer that Codex may merge with the user's: the active ones, profiles and known projects. */
function listOtherLayers(file: string, userConfig: JsonObject, { layers }: ResolvedConfig) {
  const home = dirname(file);
  const profiles = existsSync(home) ? readdirSync(home).filter((name) => name.endsWith('.config.toml')) : [];
  const currentProjects = layers.flatMap(({ name }) => (name.dotCodexFolder ? dirname(name.dotCodexFolder) : []));
  const projects = [...new Set([...currentProjects, ...Object.keys(toObject(userConfig.projects))])];
  const files: { path: string; project?: string }[] = [
    ...profiles.map((name) => ({ path: join(home, name) })),
    ...projects.map((project) => ({ path: join(project, '.codex/config.toml'), project })),
  ];
  const managedLayers = layers.filter(({ name }) => !['user', 'project'].includes(name.type));
  return [
    ...files.filter(({ path }) => path !== file).map((layer) => ({ ...layer, servers: readServerEntries(layer.path) })),
    ...managedLayers.map(({ name, config }) => ({
      path: name.file ?? name.type,
      project: undefined,
      servers: config.mcp_servers ?? {},
    })),
  ];
}

function readServerEntries(path: string): Record<string, ServerEntry | undefined> {
  try {
    return (parseToml(path, readConfigText(path)) as CodexConfig).mcp_servers ?? {};
  } catch {
    // Codex does not load an invalid file either.
    return {};
  }
}
