// The relay runs in a separate process, so that the model stays reachable if the host or the launcher is killed.
import { Worker } from 'node:worker_threads';
import { getProgramPath } from '../../platform/package-files.ts';
import { isProcessRunning } from '../../platform/processes.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { startRelay, verifyRoute } from './relay.ts';
import type { RelayCommand, RelayEvent, RelayOptions } from './relay-process.ts';
import { TrafficMirror } from './traffic-mirror.ts';

const clientPollIntervalMs = 500;
let clientPid: number | undefined;

process.on('message', (command: RelayCommand) => {
  if (command.type === 'set-client-pid') clientPid = command.pid;
  else serveRelay(command.options).catch((error) => sendEvent({ type: 'failed', reason: getErrorMessage(error) }));
});
process.on('disconnect', () =>
  setInterval(() => (clientPid && isProcessRunning(clientPid)) || process.exit(), clientPollIntervalMs),
);

async function serveRelay({ upstream, sessionPath, observerProgram, previousUrl }: RelayOptions): Promise<void> {
  const upstreamUrl = new URL(upstream);
  // A worker thread keeps parsing from delaying the traffic, and a parser error from terminating the relay.
  const observer = previousUrl
    ? undefined
    : new Worker(getProgramPath(observerProgram), {
        workerData: sessionPath,
        resourceLimits: { maxOldGenerationSizeMb: 512 },
      });
  observer?.on('error', (error) => sendEvent({ type: 'lost', reason: getErrorMessage(error) }));
  const mirror = new TrafficMirror((events) => observer?.postMessage(events));
  const [{ url }] = await Promise.all([
    startRelay(upstreamUrl, mirror, previousUrl),
    previousUrl || verifyRoute(upstreamUrl),
  ]);
  sendEvent({ type: 'listening', url });
}

function sendEvent(message: RelayEvent): void {
  process.send?.(message, () => {});
}
