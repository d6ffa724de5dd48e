import { readFileSync } from 'node:fs';
import { isDisabled, loadSettings } from '../../../config/config.ts';
import { applyOverrides, type OverrideFlags } from '../../../config/overrides.ts';
import type { Json } from '../../../engine/operation.ts';
import type { Settings } from '../../../engine/settings.ts';
import type { Host } from '../../../host/host.ts';
import { openSession, type SessionHandle } from '../../../host/ipc/election.ts';
import { findBubblewrapPaths } from '../binary.ts';
import { CodexConfigCache, type ConfigQuery, type ResolvedConfig } from '../config.ts';
import { type HookCall, mayProlongTurn } from '../hooks.ts';
import { parseCodexArguments } from '../launch/arguments.ts';
import { CodexClient, type CodexClientOptions } from './client.ts';
import { getSandboxCwd } from './sandbox.ts';

export interface LaunchHostOptions
  extends Pick<CodexSessionOptions, 'session' | 'settings' | 'observes' | 'ignoresRules' | 'wrappedServers'> {
  query: ConfigQuery;
}

export type HostArguments = [options: LaunchHostOptions, resolved: ResolvedConfig];

export interface CodexSessionOptions extends Omit<CodexClientOptions, 'configCache'> {
  session: string;
  settings: Settings;
  observes?: boolean;
  /** Called only if this process becomes the host. */
  createConfigCache(): CodexConfigCache;
}

export function openCodexSession<C extends CodexClient>(
  Adapter: new (host: Host, options: CodexClientOptions) => C,
  options: CodexSessionOptions,
): Promise<SessionHandle<C>> {
  return openSession({
    ...options,
    name: 'codex',
    bubblewrapPaths: findBubblewrapPaths(options.binary),
    createClient: (host) => new Adapter(host, { ...options, configCache: options.createConfigCache() }),
  });
}

/** Opens a session that `run` did not launch, using only the data in the hook `call`. */
export async function openSessionFromHook(call: HookCall, flags: OverrideFlags) {
  if (isDisabled()) return undefined;
  const { sandboxState, codexExecutable: binary = 'codex' } = call;
  // The `cwd` of a tool's hook is the command's working directory, not the thread's.
  const cwd = call.tool_use_id && sandboxState?.sandboxCwd ? getSandboxCwd(sandboxState) : call.cwd;
  let configCache: CodexConfigCache | undefined;
  const createConfigCache = () => (configCache = new CodexConfigCache({ binary, cwd }));
  const settings = applyOverrides(await loadSettings(), flags);
  const observes = flags.observe !== 'off';
  const session = `codex-${call.session_id}`;
  const sessionHandle = await openCodexSession(CodexClient, {
    session,
    settings,
    observes,
    cwd,
    binary,
    createConfigCache,
  });
  return {
    handle: (message: Json) => sessionHandle.handle(message),
    close: () => sessionHandle.close(),
    isOneTurn: async () => configCache !== undefined && isStartedByExec() && !mayProlongTurn(await configCache.get()),
  };
}

/** Reads Codex's command line, which Codex does not pass to its servers. Throws on a system without /proc. */
function isStartedByExec(): boolean {
  const args = readFileSync(`/proc/${process.ppid}/cmdline`, 'utf8').split('\0').slice(1, -1);
  return parseCodexArguments(args)?.isInteractive === false;
}
