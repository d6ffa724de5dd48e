import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ModelRoute } from '../../../integration/model-relay/relay-process.ts';
import { findWorkspace, findWorktree } from '../../../platform/git.ts';
import { toObject } from '../../../util/json.ts';
import {
  getClaudeConfigDirectory,
  getClaudeStatePath,
  listManagedSettingsFiles,
  readSettingsLayer,
} from '../settings.ts';
import type { ClaudeArguments } from './arguments.ts';

export interface ClaudeRouteOptions {
  cwd: string;
  launch: ClaudeArguments;
  args: readonly string[];
  /** The launch directory. */
  dir: string;
  /** Sets the lines that the agent's shells run before each command. */
  setShellLines(lines: string): void;
}

type Env = Record<string, string>;

/** With one of these variables, requests are signed for another host, or use a transport that the relay lacks. */
const unrelayableVariablePattern =
  /^(CLAUDE_CODE_(USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY\w*|ANTHROPIC_\w+)|CLIENT_CERT|PROVIDER_MANAGED_BY_HOST|CUSTOM_OAUTH_URL)|ANTHROPIC_(UNIX_SOCKET|PROFILE))$/;
const relayableVariablePattern = /^(ANTHROPIC_BASE_URL|(HTTPS?|ALL|NO)_PROXY|NODE_EXTRA_CA_CERTS|SSL_CERT_FILE)$/i;

/** Resolves the destination of the client's model requests. Throws if the route is uncertain or not redirectable. */
export function resolveClaudeRoute({ cwd, launch, args, dir, setShellLines }: ClaudeRouteOptions): ModelRoute {
  const settingsEnv = readRouteSettings(cwd, launch);
  const env = { ...process.env, ...settingsEnv };
  const unrelayableVariable = Object.keys(env).find(
    (name) => unrelayableVariablePattern.test(name) && !/^(0|false|)$/.test(env[name] ?? ''),
  );
  if (unrelayableVariable) throw new Error(`${unrelayableVariable} is set`);
  // Settings override the environment, so the relay's values must then be settings. Only one `--settings` applies.
  const needsSettings = Object.keys(settingsEnv).length > 0;
  if (needsSettings && launch.settings)
    throw new Error('settings define the model route, and --settings is already in use');

  // Unlike most programs, the client also uses `http_proxy` for HTTPS.
  const proxy = env.https_proxy || env.HTTPS_PROXY || env.http_proxy || env.HTTP_PROXY;
  return {
    upstream: env.ANTHROPIC_BASE_URL || 'https://api.anthropic.com',
    env: proxy ? { ...env, https_proxy: proxy, http_proxy: proxy } : env,
    redirect(url, noProxyEnv) {
      const relayEnv: Env = { ...noProxyEnv, ANTHROPIC_BASE_URL: url };
      // A custom base URL disables this feature, without which a call's input arrives in one chunk.
      const streamingVariable = 'CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING';
      if (!env.ANTHROPIC_BASE_URL && env[streamingVariable] === undefined) relayEnv[streamingVariable] = '1';
      const { lines, saved } = createRestoreScript(Object.keys(relayEnv), env);
      setShellLines(lines);
      const file = join(dir, 'settings.json');
      if (needsSettings) writeFileSync(file, JSON.stringify({ env: relayEnv }));
      return { args: needsSettings ? [`--settings=${file}`, ...args] : args, env: { ...relayEnv, ...saved } };
    },
  };
}

/** Reads the variables of the user's settings that affect the route. */
function readRouteSettings(cwd: string, { settings, sources }: ClaudeArguments): Env {
  const readRouteVariables = (files: readonly string[]) =>
    files
      .flatMap((file) => Object.entries(toObject(readSettingsLayer(file, cwd).env)))
      .filter(([name]) => relayableVariablePattern.test(name) || unrelayableVariablePattern.test(name))
      .map(([name, value]) => [name, String(value)] as const);
  const userFile = join(getClaudeConfigDirectory(), 'settings.json');
  const [managedVariable] = readRouteVariables(listManagedSettingsFiles());
  if (managedVariable) throw new Error(`managed settings set ${managedVariable[0]}`);
  // The client applies the route of a trusted repository. The relay never does.
  const projectFiles = [cwd, findWorktree(cwd) ?? cwd, findWorkspace(cwd)].flatMap((root) =>
    ['settings.json', 'settings.local.json'].map((name) => join(root, '.claude', name)),
  );
  const [projectVariable] = readRouteVariables(projectFiles.filter((file) => file !== userFile));
  if (projectVariable) throw new Error(`the project's settings set ${projectVariable[0]}`);
  const userFiles = [getClaudeStatePath(), userFile];
  return Object.fromEntries(
    readRouteVariables([...(sources.includes('user') ? userFiles : []), ...(settings ? [settings] : [])]),
  );
}

/** Restores the user's values of `names` in the agent's shells. Values may be secrets, so `saved` carries them. */
function createRestoreScript(names: readonly string[], env: NodeJS.ProcessEnv): { lines: string; saved: Env } {
  const saved: Env = {};
  const lines = names.map((name) => {
    const [backupName, value] = [`SPECULATE_SAVED_${name}`, env[name]];
    if (value === undefined) return `unset ${name}\n`;
    saved[backupName] = value;
    return `if [ -n "\${${backupName}+x}" ]; then export ${name}="$${backupName}"; unset ${backupName}; fi\n`;
  });
  return { lines: lines.join(''), saved };
}
