import { timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';

/** Whether `host`, with or without a port, is a loopback name or address. */
export function isLoopback(host: string): boolean {
  return /^(127(\.\d+){3}|localhost|\[::1\])(:\d+)?$/i.test(host);
}

/** Listens on loopback, by default on a free port, and returns the origin. */
export async function listenOnLoopback(server: Server, port = 0): Promise<string> {
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Compares in constant time, because other users of the machine can reach loopback and time a comparison. */
export function matchesSecret(candidate: string | null | undefined, secret: string): boolean {
  const [bytes, expected] = [Buffer.from(candidate ?? ''), Buffer.from(secret)];
  return bytes.length === expected.length && timingSafeEqual(bytes, expected);
}
