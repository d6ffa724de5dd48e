import { readKernelFile } from './machine.ts';

function readMountTable(): string[][] {
  return (readKernelFile('/proc/self/mountinfo') ?? '').split('\n').map((row) => row.split(' '));
}

export function listMountPoints(): string[] {
  return readMountTable().map(([, , , , path = '']) =>
    path.replace(/\\(\d{3})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 8))),
  );
}

/** Returns the inodes that hold a file lock. Locks on a sandbox's overlay are excluded: its mount is not visible. */
export function listLockedInodes(): Set<string> {
  const devices = new Set(readMountTable().map(([, , device]) => device));
  const locks = [...(readKernelFile('/proc/locks') ?? '').matchAll(/ (\w+):(\w+):(\d+) /g)];
  return new Set(
    locks
      .filter(([, major = '', minor = '']) =>
        devices.has(`${Number.parseInt(major, 16)}:${Number.parseInt(minor, 16)}`),
      )
      .map(([, , , inode = '']) => inode),
  );
}

const [listeningState, unconnectedState] = ['0A', '07'];

/** Returns the listening TCP ports and the bound UDP ports in the network namespace of `pid`. */
export function listBoundPorts(pid: number | 'self'): Set<number> {
  const ports = new Set<number>();
  for (const table of ['tcp', 'tcp6', 'udp', 'udp6']) {
    const rows = readKernelFile(`/proc/${pid}/net/${table}`) ?? '';
    for (const [, port = '', state] of rows.matchAll(/^ *\d+: \w+:(\w+) \S+ (\w+)/gm)) {
      if (state === (table.startsWith('tcp') ? listeningState : unconnectedState)) ports.add(Number.parseInt(port, 16));
    }
  }
  return ports;
}

/** Whether an abstract Unix socket called `name` exists in the network namespace of this process. */
export function hasAbstractSocket(name: string): boolean {
  return `${readKernelFile('/proc/self/net/unix')}\n`.includes(` @${name.replaceAll('\0', '@')}\n`);
}
