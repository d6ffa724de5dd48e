import { closeSync, constants, openSync } from 'node:fs';
import { constants as os } from 'node:os';
import { getSystemErrorName, promisify } from 'node:util';
import koffi from 'koffi';

const libc = koffi.load(null);

type FfiArgument = number | string | Buffer | null | (string | null)[];

/** The arguments of running asynchronous calls, which must not be garbage-collected. */
const retainedArguments = new Set<FfiArgument[]>();

/** Binds the libc function declared by `prototype`. A failed call returns -1; see `getLastErrorName`. */
export function bindFunction(prototype: string): (...args: FfiArgument[]) => number {
  return libc.func(prototype);
}

/** Like `bindFunction`, but the call runs on Node's thread pool and its errno is not available. */
export function bindAsyncFunction(prototype: string): (...args: FfiArgument[]) => Promise<number> {
  const callFunction = promisify(libc.func(prototype).async);
  return async (...args) => {
    retainedArguments.add(args);
    const result = await callFunction(...args);
    retainedArguments.delete(args);
    return result;
  };
}

/** Returns the errno name of the last failed call, such as `EAGAIN`. */
export function getLastErrorName(): string {
  return getSystemErrorName(-koffi.errno());
}

export function getBufferAddress(buffer: Buffer): bigint {
  return koffi.address(buffer);
}

const flock = bindFunction('int flock(int, int)');
const fcntl = bindFunction('int fcntl(int, int, int)');
const lgetxattr = bindFunction('long lgetxattr(const char *, const char *, void *, size_t)');
const lremovexattr = bindFunction('int lremovexattr(const char *, const char *)');
// Older versions of musl have no wrapper for renameat2.
const syscall = bindFunction('long syscall(long, long, const char *, long, const char *, long)');
const renameat2 = process.arch === 'arm64' ? 276 : 316;

const [atCwd, noReplace, exchange] = [-100, 1, 2];
const lockExclusiveNonblocking = 6;
const [setSignal, setLease, writeLease] = [10, 1024, 1];
const overlayAttributes = ['origin', 'impure', 'opaque'].map((name) => `user.overlay.${name}`);

function renameWithFlags(sourcePath: string, targetPath: string, flags: number): void {
  if (syscall(renameat2, atCwd, sourcePath, atCwd, targetPath, flags) < 0) throw new Error(getLastErrorName());
}

/** Renames `sourcePath` to `targetPath`. Throws if `targetPath` exists. */
export function renameNoReplace(sourcePath: string, targetPath: string): void {
  renameWithFlags(sourcePath, targetPath, noReplace);
}

/** Exchanges two entries atomically. */
export function exchangePaths(firstPath: string, secondPath: string): void {
  renameWithFlags(firstPath, secondPath, exchange);
}

/** Returns a descriptor that holds an exclusive flock(2) on `dir`, or `undefined` if `dir` is already locked. */
export function tryLockDirectory(dir: string): number | undefined {
  const fd = openSync(dir, 'r');
  if (flock(fd, lockExclusiveNonblocking) === 0) return fd;
  closeSync(fd);
  return undefined;
}

/** Whether another descriptor or mapping of the regular file `path` may exist. */
export function isHeldOpen(path: string): boolean {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
  try {
    // A write lease is granted only to a file's sole user. The default lease-break signal, SIGIO, would be fatal.
    fcntl(fd, setSignal, os.signals.SIGURG);
    return fcntl(fd, setLease, writeLease) < 0;
  } finally {
    closeSync(fd);
  }
}

/** Whether the upper-layer directory `dir` replaces the lower directory instead of being merged. */
export function isOpaque(dir: string): boolean {
  return lgetxattr(dir, 'user.overlay.opaque', null, 0) > 0;
}

export function removeOverlayAttributes(path: string): void {
  for (const attribute of overlayAttributes) lremovexattr(path, attribute);
}
