import { hasAbstractSocket, listBoundPorts } from '../../../platform/kernel-tables.ts';
import { readKernelFile } from '../../../platform/machine.ts';
import { throwViolation } from '../../runner.ts';
import type { ReadSetEntry } from '../../validation/read-set.ts';

const addressFamily = { unix: 1, inet: 2, inet6: 10, netlink: 16 };
const [typeMask, streamType, datagramType, seqpacketType] = [0xf, 1, 2, 5];

const netlinkSockDiag = 4;

export type SocketAddress =
  | { kind: 'path'; path: string }
  | { kind: 'abstract'; name: string }
  | { kind: 'port'; port: number; isLocal: boolean };

/** Parses a `sockaddr`. Returns `undefined` for an unnamed address or a family other than unix, IPv4 and IPv6. */
export function parseAddress(bytes: Buffer): SocketAddress | undefined {
  if (bytes.length < 3) return undefined;
  const family = bytes.readUInt16LE(0);
  if (family === addressFamily.unix) {
    if (bytes[2] === 0) return { kind: 'abstract', name: bytes.toString('utf8', 3) };
    return { kind: 'path', path: bytes.toString('utf8', 2).split('\0')[0] as string };
  }
  if (bytes.length < 8 || (family !== addressFamily.inet && family !== addressFamily.inet6)) return undefined;
  const hostHex = family === addressFamily.inet ? bytes.toString('hex', 4, 8) : bytes.toString('hex', 8, 24);
  // 127/8 and 0.0.0.0, as IPv4 or IPv4-mapped IPv6, then ::1 and ::.
  const isLocal = /^(0{20}ffff)?(7f\w{6}|0{8})$|^0{31}[01]$/.test(hostHex);
  return { kind: 'port', port: bytes.readUInt16BE(2), isLocal };
}

/** Detects socket operations that would behave differently in the sandbox's empty network namespace. */
export class NetworkRules {
  readonly #shellPid: number;
  readonly #recordEntry: (entry: ReadSetEntry) => void;
  readonly #sandboxPorts = new Set<number>();
  readonly #recordedPorts = new Set<number>();
  #usesInternetSockets = false;
  /** The last port to which the run connected while no process in the sandbox was bound to that port. */
  #externalPort: number | undefined;

  constructor(shellPid: number, recordEntry: (entry: ReadSetEntry) => void) {
    this.#shellPid = shellPid;
    this.#recordEntry = recordEntry;
  }

  checkSocket(domain: number, typeWithFlags: number, protocol: number): void {
    if (domain === addressFamily.netlink && protocol === netlinkSockDiag)
      throwViolation('listed sockets, which are hidden in the sandbox');
    this.#usesInternetSockets ||= domain === addressFamily.inet || domain === addressFamily.inet6;
    const type = typeWithFlags & typeMask;
    // A unix datagram socket can name its receiver in sendmsg, which is too frequent to trace.
    const supportedTypes = domain === addressFamily.unix ? [streamType, seqpacketType] : [streamType, datagramType];
    if (
      domain === addressFamily.netlink ||
      (Object.values(addressFamily).includes(domain) && supportedTypes.includes(type))
    )
      return;
    throwViolation(`created a socket of unsupported domain ${domain} and type ${type}`);
  }

  checkBind(address: Exclude<SocketAddress, { kind: 'path' }>): void {
    this.#checkAddress(address);
    if (address.kind !== 'port' || address.port === 0 || this.#recordedPorts.has(address.port)) return;
    if (listBoundPorts('self').has(address.port)) throwViolation(`port ${address.port} is in use outside the sandbox`);
    this.#recordedPorts.add(address.port);
    this.#recordEntry(['free-port', address.port]);
  }

  checkConnect(address: Exclude<SocketAddress, { kind: 'path' }>): void {
    this.#checkAddress(address);
    if (address.kind !== 'port' || address.port === 0 || this.#sandboxPorts.has(address.port)) return;
    for (const port of listBoundPorts(this.#shellPid)) this.#sandboxPorts.add(port);
    // Not yet a violation: resolvers connect a UDP socket only to get their source address, and send nothing.
    if (!this.#sandboxPorts.has(address.port)) this.#externalPort = address.port;
  }

  /** Checks the kernel's counters of undeliverable packets, which start at zero in each network namespace. */
  checkCounters(): void {
    if (!this.#usesInternetSockets) return;
    const getCounter = readNetworkCounters(this.#shellPid);
    if (getCounter('IpOutNoRoutes') || getCounter('Ip6OutNoRoutes')) throwViolation('accessed the network');
    // A refused connection to a port of the run is normal: `localhost` is tried as ::1 before 127.0.0.1.
    if (this.#externalPort && getCounter('TcpAttemptFails'))
      throwViolation(`connected to port ${this.#externalPort} outside the sandbox`);
    if (getCounter('UdpNoPorts') || getCounter('Udp6NoPorts')) throwViolation('sent a datagram outside the sandbox');
  }

  #checkAddress(address: Exclude<SocketAddress, { kind: 'path' }>): void {
    if (address.kind === 'port' && !address.isLocal) throwViolation('accessed the network');
    if (address.kind === 'abstract' && hasAbstractSocket(address.name))
      throwViolation('used an abstract socket outside the sandbox');
  }
}

function readNetworkCounters(pid: number): (name: string) => number {
  const counters = new Map<string, string | undefined>();
  // snmp has a row of names above each row of values. snmp6 has one name and one value in each row.
  for (const [, group, names = '', values = ''] of (readKernelFile(`/proc/${pid}/net/snmp`) ?? '').matchAll(
    /^(\w+): (.*)\n\1: (.*)$/gm,
  )) {
    const numbers = values.split(' ');
    for (const [index, name] of names.split(' ').entries()) counters.set(group + name, numbers[index]);
  }
  for (const [, name = '', value] of (readKernelFile(`/proc/${pid}/net/snmp6`) ?? '').matchAll(/^(\w+)\s+(\d+)$/gm)) {
    counters.set(name, value);
  }
  return (name) => Number(counters.get(name) ?? 0);
}
