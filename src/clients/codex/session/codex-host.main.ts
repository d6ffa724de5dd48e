// The host of a session that `run` launched. Starts before the first wrapper, outlives the servers that Codex restarts,
// and can crash without affecting the launcher or a server. Exits when stdin closes.
import { once } from 'node:events';
import type { SessionHandle } from '../../../host/ipc/election.ts';
import type { HostProcess } from '../../../integration/launch/host-process.ts';
import { findWorkspace } from '../../../platform/git.ts';
import { waitForShutdown } from '../../../platform/processes.ts';
import { createLineRpc } from '../../../platform/rpc.ts';
import { CodexConfigCache, type ResolvedConfig } from '../config.ts';
import { CodexClient } from './client.ts';
import { type HostArguments, type LaunchHostOptions, openCodexSession } from './open-session.ts';

let sessionHandle: Promise<SessionHandle<CodexClient> | undefined> = Promise.resolve(undefined);

function startHost(
  options: LaunchHostOptions,
  cwd: string,
  initialConfig?: ResolvedConfig,
): Promise<SessionHandle<CodexClient>> {
  const { query } = options;
  const createConfigCache = () =>
    new CodexConfigCache({ ...query, cwd }, initialConfig && Promise.resolve(initialConfig));
  // A host belongs to one workspace, so a session that is resumed in another workspace gets a new host.
  const tryHandOver = (newCwd: string) => {
    if (findWorkspace(newCwd) === findWorkspace(cwd)) return false;
    sessionHandle = stopHost().then(() => startHost(options, newCwd));
    return true;
  };
  return openCodexSession(CodexClient, { ...options, cwd, binary: query.binary, createConfigCache, tryHandOver });
}

async function stopHost() {
  const handle = await sessionHandle.catch(() => undefined);
  await handle?.close();
  return handle?.hosting?.host.getResult();
}

const rpcMethods: HostProcess<HostArguments> = {
  async start(options, resolvedConfig) {
    sessionHandle = startHost(options, options.query.cwd, resolvedConfig);
    await sessionHandle;
  },
  stop() {
    const pendingStop = stopHost();
    sessionHandle = pendingStop.then(() => undefined);
    return pendingStop;
  },
};

createLineRpc<object, typeof rpcMethods>(process.stdin, process.stdout, rpcMethods);
// Preloads what `start` needs while the launcher is still reading Codex's config.
void import('../../../host/checks/session-checks.ts');
await Promise.race([waitForShutdown(), once(process.stdin, 'close')]);
await rpcMethods.stop();
process.exit(0);
