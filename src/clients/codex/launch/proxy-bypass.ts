// Codex sends even a loopback request, with its credentials, to the proxy unless NO_PROXY matches the address.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { JsonObject } from '../../../engine/operation.ts';
import type { Settings } from '../../../engine/settings.ts';
import type { ResolvedConfig, ServerEntry } from '../config.ts';
import { getNetworkOverrideReason, isInNoProxy } from './network.ts';
import { getProbeResult } from './probe-cache.ts';
import { getLoginShell, getShellVariable } from './shell-startup.ts';

const relayAddress = '127.0.0.1';
const noProxyVariables = ['NO_PROXY', 'no_proxy'];
const profileTimeoutMs = 10_000;

/** Makes Codex connect to the relays directly. Both tables are empty if no change is needed. */
export interface ProxyBypass {
  /** Added to Codex's environment. */
  env: Record<string, string>;
  /** Codex config that gives the agent's commands the user's values of the variables in `env`. */
  config: JsonObject;
}

/** Rejects with the reason if Codex must not be given a loopback URL. */
export async function planProxyBypass(
  resolvedConfig: ResolvedConfig,
  settings: Settings,
  mayChangeProject: boolean,
): Promise<ProxyBypass> {
  const overrideReason = getNetworkOverrideReason(resolvedConfig);
  if (overrideReason) throw new Error(overrideReason);
  // On other platforms, Codex also reads the system's proxy settings.
  const mayUseProxy =
    process.platform !== 'linux' ||
    Object.entries(process.env).some(([name, value]) => /^(https?|all)_proxy$/i.test(name) && value);
  if (!mayUseProxy || isInNoProxy(relayAddress)) return { env: {}, config: {} };

  const definedNames = noProxyVariables.filter((name) => process.env[name] !== undefined);
  const names = definedNames.length > 0 ? definedNames : ['NO_PROXY'];
  const env = Object.fromEntries(names.map((name) => [name, [process.env[name] || [], relayAddress].flat().join()]));
  const inheritedNames = names.filter((name) => getShellVariable(name, resolvedConfig.config, env) === env[name]);
  if (inheritedNames.length === 0) return { env, config: {} };
  const policy =
    definedNames.length > 0
      ? { set: Object.fromEntries(inheritedNames.map((name) => [name, process.env[name] as string])) }
      : createExclusion(resolvedConfig, mayChangeProject);
  // The policy also overrides what the user's shell profile exports.
  if (!policy || !(await isUnchangedByProfile(settings))) {
    throw new Error(`NO_PROXY lacks ${relayAddress}, and Speculate cannot add it without changing it for commands`);
  }
  return { env, config: { shell_environment_policy: policy } };
}

/** Returns the fields of a stdio server's `entry` that keep the bypass out of that server's environment. */
export function hideBypassFromServer(entry: ServerEntry, { env }: ProxyBypass) {
  const { env_vars: forwardedVariables = [] } = entry;
  const getName = (variable: (typeof forwardedVariables)[number]) =>
    typeof variable === 'string' ? variable : variable.name;
  const changedNames = forwardedVariables.map(getName).filter((name) => Object.hasOwn(env, name));
  const restoredEntries = changedNames.flatMap((name) =>
    entry.env?.[name] === undefined && process.env[name] !== undefined ? [[name, process.env[name]]] : [],
  );
  const env_vars = forwardedVariables.filter((variable) => !changedNames.includes(getName(variable)));
  return (changedNames.length > 0 ? { env_vars, env: Object.fromEntries(restoredEntries) } : {}) as JsonObject;
}

/** A flag replaces the `exclude` list of every layer, so no exclusion is created unless all of them are known. */
function createExclusion({ config, layers }: ResolvedConfig, mayChangeProject: boolean): JsonObject | undefined {
  if (mayChangeProject || layers.some((layer) => layer.disabledReason && layer.config.shell_environment_policy)) return;
  const { filters, exclude, include_only } = config.shell_environment_policy ?? {};
  if (!filters) return { exclude: [...(exclude ?? []), 'NO_PROXY'] };
  // Codex rejects a policy with both forms, and with two spellings of one pattern.
  const hasConflict = exclude || include_only || Object.keys(filters).some((name) => /^no_proxy$/i.test(name));
  return hasConflict ? undefined : { filters: { NO_PROXY: 'exclude' } };
}

/** Runs the files that Codex's shell snapshot runs, and compares both spellings of NO_PROXY with this process's. */
function isUnchangedByProfile(settings: Settings): Promise<boolean> {
  const shell = getLoginShell();
  const rcFile = shell.endsWith('zsh') ? `"\${ZDOTDIR:-$HOME}/.zshrc"` : '"$HOME/.bashrc"';
  const sourceRc = /(ba|z)sh$/.test(shell) ? `[ -r ${rcFile} ] && . ${rcFile}; ` : '';
  const expected = noProxyVariables.map((name) => process.env[name] ?? '');
  return getProbeResult(settings, {
    fileName: 'codex-routes.json',
    key: JSON.stringify([shell, expected]),
    fallback: false,
    async run() {
      const script = `${sourceRc}printf '\\0%s' "\${NO_PROXY-}" "\${no_proxy-}" ''`;
      const execution = promisify(execFile)(shell, ['-lc', script], { timeout: profileTimeoutMs });
      execution.child.stdin?.end();
      return (await execution).stdout.includes(`\0${expected.join('\0')}\0`);
    },
  });
}
