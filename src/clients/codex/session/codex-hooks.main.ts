// The hook server. Under `run`, its argument is the session path of the launch's host. Without an argument, the first
// hook server of a session becomes the host.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { type OverrideFlags, overrideOptions } from '../../../config/overrides.ts';
import type { Json } from '../../../engine/operation.ts';
import { connectToHost } from '../../../host/ipc/session-socket.ts';
import { waitForShutdown } from '../../../platform/processes.ts';
import { type HookCall, oneTurnFlag } from '../hooks.ts';
import { serveHooks } from './hook-server.ts';

interface HookTarget {
  handle(message: Json): Promise<Json>;
  close(): Promise<void> | void;
  isOneTurn?(): Promise<boolean>;
}

const retryDelayMs = 10;
/** The timeouts for a launch's host that is still starting, and for a host that takes over from another. */
const connectTimeoutsMs = { start: 3000, handOver: 500 };
/** No command runs between one of these hooks and the model's response, so Codex need not wait for the host. */
const nonBlockingEvents = new Set(['UserPromptSubmit', 'PreModelRequest']);
const { values: flags, positionals } = parseArgs({ options: overrideOptions, strict: false });
const [sessionPath] = positionals;
/** Keyed by session, because Codex may share one server among several sessions. */
const targets = new Map<string, HookTarget | undefined>();
let queue: Promise<Json> = Promise.resolve(null);

async function findTarget(call: HookCall): Promise<HookTarget | undefined> {
  if (!sessionPath) return (await import('./open-session.ts')).openSessionFromHook(call, flags as OverrideFlags);
  const connection = await connectToHost(sessionPath);
  return (
    connection && {
      handle: (message) => connection.withWatchdog(connection.rpc.handle(message)),
      close: connection.close,
    }
  );
}

async function connectWithRetry(call: HookCall, timeoutMs: number): Promise<HookTarget | undefined> {
  const deadline = performance.now() + (sessionPath ? timeoutMs : 0);
  for (;;) {
    const target = await findTarget(call).catch(() => undefined);
    if (target || performance.now() >= deadline) return target;
    await sleep(retryDelayMs);
  }
}

async function deliverHook(call: HookCall): Promise<Json> {
  const session = sessionPath ?? call.session_id;
  const target =
    targets.get(session) ?? (await connectWithRetry(call, targets.has(session) ? 0 : connectTimeoutsMs.start));
  targets.set(session, target);
  try {
    return (await target?.handle(call)) ?? null;
  } catch {
    await target?.close();
    targets.set(session, await connectWithRetry(call, connectTimeoutsMs.handOver));
    return (await targets.get(session)?.handle(call)) ?? null;
  }
}

async function isFinalHook({ hook_event_name, thread, session_id }: HookCall): Promise<boolean> {
  if (hook_event_name !== 'Stop' || thread !== session_id) return false;
  return process.argv.includes(oneTurnFlag) || (await targets.get(session_id)?.isOneTurn?.()) === true;
}

// At exit, Codex waits two seconds if any stdio server is still running, however quickly that server then stops.
const sessionEnd = Promise.withResolvers<void>();
serveHooks(process.stdin, process.stdout, async (call) => {
  queue = queue.then(() => deliverHook(call)).catch(() => null);
  const notification = nonBlockingEvents.has(call.hook_event_name) ? null : await queue;
  if (await isFinalHook(call).catch(() => false)) setImmediate(sessionEnd.resolve);
  return notification;
});
await Promise.race([sessionEnd.promise, waitForShutdown(), once(process.stdin, 'end'), once(process.stdout, 'error')]);
await Promise.allSettled([...targets.values()].map((target) => target?.close()));
process.exit(0);
