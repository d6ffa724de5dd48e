// The `HostConnector` of a wrapper. Loaded only after the MCP handshake, to keep startup fast.

import { hash } from 'node:crypto';
import { isRead } from '../../engine/reads/eligibility.ts';
import { getReadSettings } from '../../engine/settings.ts';
import type { HostBinding, PrefetchOptions, ServerRegistration } from '../../mcp/prefetch/host-client.ts';
import type { HostConnection, ReadSource } from '../../mcp/prefetch/host-connection.ts';
import type { ServerTarget } from '../../mcp/transport/upstream.ts';
import { isLoopback } from '../../platform/loopback.ts';
import { getSessionPath } from './session-address.ts';
import { connectToHost } from './session-socket.ts';

export function createServerRegistration(
  { serverName, settings }: PrefetchOptions,
  target: ServerTarget,
): ServerRegistration {
  // Arguments and paths may contain keys, so they are hashed. The query is omitted, so a new key keeps the model state.
  const url = 'url' in target && new URL(target.url);
  const identity = url ? [url.origin, url.pathname] : 'command' in target && target.command;
  return {
    server: {
      name: serverName,
      identity: `${serverName}#${hash('sha256', JSON.stringify(identity)).slice(0, 12)}`,
      location: getServerLocation(target),
    },
    isRead: (tool) => isRead(serverName, tool, settings),
  };
}

/** A server on this machine may read the user's files, regardless of its transport. */
export function getServerLocation(target: ServerTarget): 'local' | 'remote' {
  return 'command' in target || isLoopback(new URL(target.url).host) ? 'local' : 'remote';
}

/** Returns undefined if `session` has no running host. */
export async function connectToSessionHost(
  { settings, serverName }: PrefetchOptions,
  source: ReadSource,
  session: string,
): Promise<HostBinding | undefined> {
  const socket = await connectToHost(getSessionPath(settings, session), source);
  if (!socket) return undefined;
  const { rpc, withWatchdog } = socket;
  const offersStats = await withWatchdog(rpc.attach(serverName, getReadSettings(settings, serverName))).catch(
    () => false,
  );
  const connection: HostConnection = {
    offersStats,
    observe: (event) => void rpc.observe.asEvent(event).catch(() => {}),
    lookUp: (callId, read) => withWatchdog(rpc.lookUp(callId, read)).catch(() => undefined),
    getStats: () => withWatchdog(rpc.getStats()).catch(() => ({})),
    close: async () => socket.close(),
  };
  return { connection, session, isClosed: () => rpc.$closed };
}

/** Starts a host in this process, with checks disabled. */
export async function startEmbeddedHost(
  { settings, cwd, serverName }: PrefetchOptions,
  source: ReadSource,
): Promise<HostBinding> {
  const { Host } = await import('../host.ts');
  const host = new Host({
    name: 'wrap',
    cwd,
    settings: { ...settings, checks: { ...settings.checks, enabled: false } },
  });
  const connection = host.reads.attach(source, { server: serverName, settings: getReadSettings(settings, serverName) });
  await host.start();
  return { connection: { ...connection, close: () => host.close() } };
}
