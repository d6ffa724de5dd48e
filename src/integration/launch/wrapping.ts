// Puts a client's MCP server behind `wrap`, for one launch or through the installed launcher.

import { existsSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { getStateDirectory, userConfigFile } from '../../config/paths.ts';
import type { Settings } from '../../engine/settings.ts';
import type { UrlTarget } from '../../mcp/transport/upstream.ts';
import { withTimeout } from '../../util/async.ts';

/** Runs a stdio server's original command even if the launcher was deleted. Avoids `${`, which clients expand. */
const entryScript = 'if [ -r "$0" ]; then . "$0"; fi; shift 2; exec "$@"';

export function getLauncherPath(dir: string): string {
  return join(dir, 'launch.sh');
}

/** `role` selects a case in the launcher. `key` identifies the server. */
export function createLauncherCommand(
  dir: string,
  role: 'stdio' | 'http' | 'hooks' | 'sidecar' | 'sync',
  key = '-',
  ...commandArgs: string[]
) {
  return { command: '/bin/sh', args: ['-c', entryScript, getLauncherPath(dir), role, key, ...commandArgs] };
}

function isLauncherEntry(args: readonly string[]): boolean {
  return args[1] === entryScript;
}

interface StdioServer {
  command?: string;
  args?: string[];
}

/** `target` is undefined while a variable in the server's URL is unset. */
export interface RemoteServer {
  target?: UrlTarget;
  hasStaticToken: boolean;
}

/** Returns whether the entry already starts `speculate wrap`, regardless of the entry's author. */
export function isWrapped({ command = '', args = [] }: StdioServer): boolean {
  const words = [command, ...args];
  return (
    isLauncherEntry(args) ||
    words.some((word, index) => /^speculate\b/.test(basename(word)) && words[index + 1] === 'wrap')
  );
}

/** Returns the command line of a stdio server behind `wrap`. The third argument is the command that starts the CLI. */
export function createWrappedCommand(
  name: string,
  { command = '', args = [] }: StdioServer,
  [program = '', ...programArgs]: readonly string[],
  flags: readonly string[] = [],
): { command: string; args: string[] } {
  return { command: program, args: [...programArgs, 'wrap', `--name=${name}`, ...flags, '--', command, ...args] };
}

/** Returns the variables and flags of a wrapper for one launch, which does not inherit Speculate's path variables. */
export function getWrapperConfig(settings: Settings, session: string, configFile = userConfigFile) {
  return {
    env: { SPECULATE_SESSION: session, SPECULATE_STATE_DIR: getStateDirectory(settings) },
    flags: existsSync(configFile) ? [`--config=${resolve(configFile)}`] : [],
  };
}

const wrapperNamePattern =
  /^(speculate|toolahead|mcp-scan|snyk-agent-scan|mcp-gateway|mcp-guardian|mcp-context-protector)\b/;

/** Returns the reason that a stdio server is not wrapped in any client, if there is one. */
export function getStdioSkipReason(entry: { command?: string; args?: string[]; env?: object }): string | undefined {
  const { command = '', args = [], env = {} } = entry;
  const words = [command, ...args].map(String);
  if (isLauncherEntry(args)) return 'the entry is a copy of a wrapped entry';
  const names = words.map((word) => basename(word));
  const hasWrapperSyntax = names.slice(0, Math.max(0, words.indexOf('--'))).some((name) => /\b(wrap|proxy)/.test(name));
  if (hasWrapperSyntax || names.slice(0, 3).some((name) => wrapperNamePattern.test(name)))
    return 'another tool wraps the server';
  return Object.keys(env).every((name) => /^[A-Za-z_]\w*$/.test(name))
    ? undefined
    : 'a variable name in the entry is not a valid shell identifier';
}

/**
 * Returns the reason that an HTTP server cannot be wrapped, if there is one. Speculate never uses the client's
 * credentials, and may lack the client's proxy or certificates.
 */
export async function probeRemoteServer(
  { target, hasStaticToken }: RemoteServer,
  settings: Settings,
  timeoutMs: number,
): Promise<{ why: string; probe: 'unreachable' | 'login' } | undefined> {
  if (!target) return { why: 'a variable in the entry is not set', probe: 'unreachable' };
  const checkLoginRequired = async () => {
    const [{ needsLogin }, { discoverAuthorizationServer }, { readLoginStatus }] = await Promise.all([
      import('../../mcp/oauth/login.ts'),
      import('../../mcp/oauth/discovery.ts'),
      import('../../mcp/oauth/credentials-file.ts'),
    ]);
    const lacksCredentials = !hasStaticToken && !readLoginStatus(settings, target.url).loggedIn;
    // Some servers list their tools without credentials, and require them only for calls.
    const advertisesOAuth =
      lacksCredentials &&
      discoverAuthorizationServer(target.url).then(
        ({ resource }) => Boolean(resource),
        () => false,
      );
    return ((await needsLogin(target)) && lacksCredentials) || advertisesOAuth;
  };
  const isLoginRequired = await withTimeout(timeoutMs, checkLoginRequired()).catch(() => undefined);
  if (isLoginRequired === false) return undefined;
  return isLoginRequired
    ? { why: 'Speculate is not logged in to the server', probe: 'login' }
    : { why: `the probe failed or timed out after ${timeoutMs} ms; \`sync\` retries`, probe: 'unreachable' };
}
