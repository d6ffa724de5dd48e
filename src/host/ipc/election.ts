import { rmSync, symlinkSync } from 'node:fs';
import type { Json } from '../../engine/operation.ts';
import { acquireLease, type Lease, removeStaleLeases } from '../../platform/leases.ts';
import { limitHeapGrowth } from '../../platform/small-heap.ts';
import { getErrorCode } from '../../util/errors.ts';
import type { Client } from '../client.ts';
import { Host, type HostOptions } from '../host.ts';
import { getSessionPath, getSessionsDirectory } from './session-address.ts';
import { connectToHost, serveSession } from './session-socket.ts';

export interface SessionOptions<Adapter extends Client> extends HostOptions {
  /** `<client name>-<root session id>`. */
  session: string;
  /** Called only if this process becomes the host. */
  createClient(host: Host): Adapter;
}

/** An adapter process's reference to its session. */
export interface SessionHandle<Adapter extends Client> {
  /** Set if this process is the host. */
  readonly hosting?: { host: Host; client: Adapter };
  /** Calls the host's `Client.handle`. Rejects if the host has exited; the caller should then reopen the session. */
  handle(message: Json): Promise<Json>;
  /** Registers an additional name for the host, for when the client gives the session a new id. */
  addAlias(session: string): void;
  close(): Promise<void>;
}

/** Becomes the session's host, or connects to the existing host. */
export async function openSession<Adapter extends Client>(
  options: SessionOptions<Adapter>,
): Promise<SessionHandle<Adapter>> {
  limitHeapGrowth({ shrink: true });
  const { settings, session } = options;
  const sessionPath = getSessionPath(settings, session);
  const connection = await connectToHost(sessionPath);
  if (connection) {
    return {
      handle: (message) => connection.withWatchdog(connection.rpc.handle(message)),
      addAlias() {},
      close: async () => connection.close(),
    };
  }
  // Without a private directory (on Windows, or with an unwritable state directory), a host still prefetches reads.
  const lease = await acquireHostLease(getSessionsDirectory(settings)).catch(() => undefined);
  const host = new Host(options);
  const client = options.createClient(host);
  await host.start(client, lease?.dir);
  const stopServing = lease && (await serveSession(lease.dir, host, client).catch(() => undefined));
  const electionResult = lease ? registerSessionPath(lease, sessionPath) : 'failed';
  const registeredPaths = electionResult === 'elected' ? [sessionPath] : [];
  const addAlias = (aliasName: string) => {
    const path = getSessionPath(settings, aliasName);
    if (lease && !registeredPaths.includes(path) && registerSessionPath(lease, path) === 'elected')
      registeredPaths.push(path);
  };
  const close = async () => {
    for (const path of registeredPaths.splice(0)) rmSync(path, { force: true });
    stopServing?.();
    await host.close();
    lease?.release();
  };
  const electedHost = electionResult === 'exists' ? await connectToHost(sessionPath) : undefined;
  const handle = async (message: Json) => (await client.handle?.(message)) ?? null;
  if (!electedHost) return { hosting: { host, client }, handle, addAlias, close };
  electedHost.close();
  await close();
  return openSession(options);
}

async function acquireHostLease(sessionsDirectory: string): Promise<Lease> {
  removeStaleLeases(sessionsDirectory);
  return acquireLease(sessionsDirectory, 'host');
}

/** Creating the symlink elects the host, because only the first attempt succeeds. */
function registerSessionPath(lease: Lease, sessionPath: string): 'elected' | 'exists' | 'failed' {
  try {
    symlinkSync(lease.dir, sessionPath);
    return 'elected';
  } catch (error) {
    return getErrorCode(error) === 'EEXIST' ? 'exists' : 'failed';
  }
}
