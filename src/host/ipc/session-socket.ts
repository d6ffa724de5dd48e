import { once } from 'node:events';
import { closeSync, openSync, realpathSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import type { BirpcReturn } from 'birpc';
import type { Json } from '../../engine/operation.ts';
import type { ReadSettings } from '../../engine/settings.ts';
import type { HostConnection, ReadSource } from '../../mcp/prefetch/host-connection.ts';
import { createLineRpc } from '../../platform/rpc.ts';
import type { Client } from '../client.ts';
import type { Host } from '../host.ts';
import type { StreamSignal } from '../stream-signals.ts';

/** The protocol version. A release with another protocol uses another name, and so finds no host. */
const socketName = 'v2';
/** A host that does not respond to a ping within this timeout is treated as terminated. */
const pingTimeoutMs = 1500;

/** The RPC methods that a host provides to the other processes of its session. */
interface HostMethods extends Omit<HostConnection, 'close' | 'offersStats'> {
  /** Returns whether this wrapper offers the stats tool. */
  attach(server: string, settings: ReadSettings): boolean;
  handle(message: Json): Promise<Json>;
  /** Called by the model relay. If that connection later closes, observation is lost. */
  stream(signal: StreamSignal): void;
  ping(): void;
}

export interface HostRpcConnection {
  readonly rpc: BirpcReturn<HostMethods, Partial<ReadSource>>;
  /** Rejects if the host exits or hangs before `request` settles. */
  withWatchdog<T>(request: Promise<T>): Promise<T>;
  close(): void;
}

/** Accepts connections from the session's other processes. Returns a function that stops serving. */
export async function serveSession(dir: string, host: Host, client: Client): Promise<() => void> {
  const sockets = new Set<Socket>();
  const server = createServer((socket) => {
    let attachment: HostConnection | undefined;
    let isRelay = false;
    const source: ReadSource = {
      fetch: (job, read) => rpc.fetch(job, read),
      drop: (job) => void rpc.drop.asEvent(job).catch(() => {}),
    };
    const rpc = createLineRpc<ReadSource, HostMethods>(socket, socket, {
      attach(server, settings) {
        attachment = host.reads.attach(source, { server, settings });
        return attachment.offersStats;
      },
      observe: (event) => attachment?.observe(event),
      lookUp: async (call, read) => attachment?.lookUp(call, read),
      getStats: async () => host.log.getSummary(),
      handle: async (message) => (await client.handle?.(message)) ?? null,
      stream(signal) {
        isRelay = true;
        void host.observeRelay(signal);
      },
      ping() {},
    });
    sockets.add(socket);
    socket.on('close', () => isRelay && server.listening && host.observeRelay({ type: 'lost' }));
    socket.on('close', () => sockets.delete(socket) && attachment?.close());
  });
  const address = openSocketAddress(dir);
  await once(server.listen(address.path), 'listening');
  return () => {
    server.close();
    address.release();
    for (const socket of sockets) socket.destroy();
  };
}

/** Returns `undefined` if no host is listening at `sessionPath`. */
export async function connectToHost(sessionPath: string, source?: ReadSource): Promise<HostRpcConnection | undefined> {
  let socket: Socket;
  try {
    const address = openSocketAddress(realpathSync(sessionPath));
    socket = connect(address.path);
    await once(socket, 'connect').finally(address.release);
  } catch {
    return undefined;
  }
  const rpc = createLineRpc<HostMethods, Partial<ReadSource>>(socket, socket, {
    fetch: source && ((job, read) => source.fetch(job, read)),
    drop: (job) => source?.drop(job),
  });
  const close = () => {
    rpc.$close();
    socket.destroy();
  };
  function withWatchdog<T>(request: Promise<T>): Promise<T> {
    let hasResponded = true;
    const watchdog = setInterval(() => {
      if (!hasResponded) return close();
      hasResponded = false;
      rpc.ping().then(() => {
        hasResponded = true;
      }, close);
    }, pingTimeoutMs);
    return request.finally(() => clearInterval(watchdog));
  }
  return { rpc, withWatchdog, close };
}

/** A socket path is limited to about 100 bytes. On Linux a file descriptor replaces `dir`, which may be longer. */
function openSocketAddress(dir: string): { path: string; release(): void } {
  if (process.platform === 'linux') {
    const fd = openSync(dir, 'r');
    return { path: `/proc/self/fd/${fd}/${socketName}`, release: () => closeSync(fd) };
  }
  const path = join(dir, socketName);
  if (Buffer.byteLength(path) > 100) throw new Error(`socket path ${path} exceeds 100 bytes`);
  return { path, release() {} };
}
