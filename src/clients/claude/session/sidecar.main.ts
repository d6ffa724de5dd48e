// Started by the mod, which has no Node API. Hosts the session, and communicates with the mod over stdio.

import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { isDisabled, loadSettings } from '../../../config/config.ts';
import { applyOverrides, overrideOptions } from '../../../config/overrides.ts';
import type { Json } from '../../../engine/operation.ts';
import { openSession } from '../../../host/ipc/election.ts';
import { onStopSignal } from '../../../platform/processes.ts';
import { createLineRpc } from '../../../platform/rpc.ts';
import { toObject } from '../../../util/json.ts';
import { findBubblewrapPaths } from '../../codex/binary.ts';
import { leaseRenewalMs } from '../launch/launch-directory.ts';
import { type ModCalls, type SidecarCalls, sidecarArgsVariable } from '../protocol.ts';
import { ClaudeClient } from './client.ts';
import { ModReadSource } from './read-source.ts';
import { createSidecarCalls } from './sidecar.ts';

const stringOption = { type: 'string' } as const;
// A launch with a sideloaded plugin passes `--counters`, and must ignore a variable inherited from an outer session.
const processArgs = process.argv.slice(2);
const launchArgs: string[] = processArgs.includes('--counters')
  ? []
  : JSON.parse(process.env[sidecarArgsVariable] || '[]');
const { values } = parseArgs({
  args: [...processArgs, ...launchArgs],
  options: { ...overrideOptions, config: stringOption, counters: stringOption },
});
if (isDisabled()) process.exit();

// The mod's first messages stay in the pipe until the host exists.
const sidecarHandlers = {} as SidecarCalls;
const mod = createLineRpc<ModCalls, SidecarCalls>(process.stdin, process.stdout, sidecarHandlers);
process.stdin.pause();
const toNotification = <A extends unknown[]>(send: (...args: A) => Promise<unknown>) => {
  return (...args: A) => void send(...args).catch(() => {});
};
const modCalls: ModCalls = {
  check: mod.check,
  fetch: mod.fetch,
  getVersion: mod.getVersion,
  isSandboxed: mod.isSandboxed,
  launch: mod.launch,
  runShell: mod.runShell,
  suppressElicitation: mod.suppressElicitation,
  drop: toNotification(mod.drop.asEvent),
  kill: toNotification(mod.kill.asEvent),
  tell: toNotification(mod.tell.asEvent),
};

/** Handles the plugin's `Elicitation` hook, and returns the hook's output. */
async function handleElicitation(hookInput: Json): Promise<Json> {
  const isSuppressed = await modCalls.suppressElicitation(String(toObject(hookInput).mcp_server_name));
  return isSuppressed ? { hookSpecificOutput: { hookEventName: 'Elicitation', action: 'cancel' } } : null;
}

const settings = applyOverrides(await loadSettings(values.config), values);
const cwd = process.env.CLAUDE_PROJECT_DIR ?? process.cwd();
const reads = new ModReadSource(modCalls, settings);
const sessionHandle = await openSession({
  session: `claude-${process.env.CLAUDE_CODE_SESSION_ID}`,
  name: 'claude',
  bubblewrapPaths: findBubblewrapPaths(),
  cwd,
  settings,
  observes: values.observe !== 'off',
  createClient: () => Object.assign(new ClaudeClient(modCalls, reads, cwd), { handle: handleElicitation }),
});
// `hosting` is undefined if another process has resumed the same conversation and hosts the session.
const { host, client } = sessionHandle.hosting ?? process.exit();

function writeCounters(): void {
  try {
    if (values.counters) writeFileSync(values.counters, JSON.stringify(host.getResult()));
  } catch {
    // The launcher has exited and removed its directory.
  }
}
// Notifies the launcher that the mod has loaded. Each write also renews the lease of a detached launch's directory.
writeCounters();
setInterval(writeCounters, leaseRenewalMs).unref();

let closePromise: Promise<void> | undefined;
function closeSession(): Promise<void> {
  if (closePromise) return closePromise;
  // `sessionHandle.close` completes every job synchronously. The client may not wait for the remaining cleanup.
  closePromise = sessionHandle.close();
  writeCounters();
  return closePromise;
}
const closeAndExit = async () => {
  try {
    await closeSession();
  } finally {
    process.exit();
  }
};

const addSessionAlias = (id: string) => sessionHandle.addAlias(`claude-${id}`);
Object.assign(
  sidecarHandlers,
  createSidecarCalls({ host, client, reads, mod: modCalls, addSessionAlias, close: closeSession }),
);
onStopSignal(closeAndExit);
process.stdin.on('end', closeAndExit).on('error', closeAndExit).resume();
