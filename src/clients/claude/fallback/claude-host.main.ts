// The host of a session without the mod. Exits when stdin closes under `run`, and otherwise when the client exits.
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { openSession, type SessionHandle } from '../../../host/ipc/election.ts';
import type { HostProcess } from '../../../integration/launch/host-process.ts';
import { isProcessRunning, onStopSignal, waitForShutdown } from '../../../platform/processes.ts';
import { createLineRpc } from '../../../platform/rpc.ts';
import { type FallbackOptions, HookClient } from './hook-client.ts';
import { hasAcceptedTrustDialog } from './permissions.ts';

const pollIntervalMs = 500;
let sessionHandle: SessionHandle<HookClient> | undefined;
let startOptions: FallbackOptions | undefined;

const rpcHandlers: HostProcess<[FallbackOptions]> = {
  async start(options) {
    startOptions = options;
    const { settings, cwd } = options;
    sessionHandle = await openSession({
      ...options,
      name: 'claude',
      settings: { ...settings, checks: { ...settings.checks, enabled: false } },
      createClient: (host) => new HookClient(host, { ...options, isProjectTrusted: hasAcceptedTrustDialog(cwd) }),
    });
  },
  async stop() {
    const closingHandle = sessionHandle;
    sessionHandle = undefined;
    await closingHandle?.close();
    return closingHandle?.hosting?.client.hasReceivedHook ? closingHandle.hosting.host.log.getCounters() : undefined;
  },
};

createLineRpc<object, typeof rpcHandlers>(process.stdin, process.stdout, rpcHandlers);
await Promise.race([waitForShutdown(), once(process.stdin, 'close')]);
// A stop signal also ends the polling.
let isStopRequested = false;
onStopSignal(() => (isStopRequested = true));
while (
  !isStopRequested &&
  sessionHandle?.hosting &&
  startOptions?.clientPid &&
  isProcessRunning(startOptions.clientPid)
)
  await sleep(pollIntervalMs);
// `dir` holds copies of the server entries, which must not outlive a killed launcher.
if (startOptions?.dir) rmSync(startOptions.dir, { recursive: true, force: true });
await rpcHandlers.stop();
process.exit(0);
