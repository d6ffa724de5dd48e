import { constants } from 'node:fs';

/** The operation that a syscall performs on a path. */
export type PathOperation =
  'lookup' | 'stat' | 'list' | 'lock' | 'fcntl' | 'execute' | 'modify' | 'create' | 'symlink' | 'remove';

/** The arguments in which a syscall passes a path. Each number is an argument index. */
export interface PathArgument {
  /** The base directory of a relative path, or the file itself if there is no `path`. The default is the cwd. */
  fd?: number;
  path?: number;
  /** Whether a final symlink is followed: always, never, or unless this argument contains AT_SYMLINK_NOFOLLOW. */
  follow: boolean | number;
}

export type SyscallSpec =
  | { operation: PathOperation; pathArgument: PathArgument }
  | { operation: 'open'; pathArgument: PathArgument; flags: number }
  | { operation: 'openat2'; pathArgument: PathArgument }
  | { operation: 'access'; pathArgument: PathArgument; mode: number }
  | { operation: 'rename' | 'link'; pathArgument: PathArgument; targetArgument: PathArgument }
  | { operation: 'socket' | 'bind' | 'connect' | 'send' | 'signal' | 'sigaction' | 'session' | 'queue' | 'mount' }
  | { operation: 'signal-thread'; signal: number }
  | { operation: 'ipc'; table: 'shm' | 'sem' | 'msg' };

/** The filter does not trace a syscall whose argument has `any` or `none` of `bits`. */
export interface TraceExemption {
  argumentIndex: number;
  has: 'any' | 'none';
  bits: number;
}

export interface Syscall {
  number: number;
  spec: SyscallSpec;
  exemption?: TraceExemption | undefined;
}

export const writeFlags = constants.O_WRONLY | constants.O_RDWR | constants.O_CREAT | constants.O_TRUNC;
const atEmptyPath = 0x1000;
const namespaceFlags = 0x7e020000;

const createPathArgument = (follow: boolean, index = 0): PathArgument => ({ path: index, follow });
const createAtArgument = (follow: boolean | number, fd = 0): PathArgument => ({ fd, path: fd + 1, follow });
const descriptorArgument: PathArgument = { fd: 0, follow: false };

/** arm64 has no number for the legacy syscalls. */
type SyscallRow = [
  name: string,
  x64Number: number,
  arm64: number | undefined,
  spec: SyscallSpec,
  exemption?: TraceExemption,
];
const absent = undefined;

const syscallRows: readonly SyscallRow[] = [
  ['stat', 4, absent, { operation: 'stat', pathArgument: createPathArgument(true) }],
  ['lstat', 6, absent, { operation: 'stat', pathArgument: createPathArgument(false) }],
  // With AT_EMPTY_PATH these two implement fstat, on a file whose open was already traced.
  [
    'newfstatat',
    262,
    79,
    { operation: 'stat', pathArgument: createAtArgument(3) },
    { argumentIndex: 3, has: 'any', bits: atEmptyPath },
  ],
  [
    'statx',
    332,
    291,
    { operation: 'stat', pathArgument: createAtArgument(2) },
    { argumentIndex: 2, has: 'any', bits: atEmptyPath },
  ],
  ['readlink', 89, absent, { operation: 'lookup', pathArgument: createPathArgument(false) }],
  ['readlinkat', 267, 78, { operation: 'lookup', pathArgument: createAtArgument(false) }],
  ['statfs', 137, 43, { operation: 'lookup', pathArgument: createPathArgument(true) }],
  ['getxattr', 191, 8, { operation: 'lookup', pathArgument: createPathArgument(true) }],
  ['lgetxattr', 192, 9, { operation: 'lookup', pathArgument: createPathArgument(false) }],
  ['listxattr', 194, 11, { operation: 'lookup', pathArgument: createPathArgument(true) }],
  ['llistxattr', 195, 12, { operation: 'lookup', pathArgument: createPathArgument(false) }],
  ['inotify_add_watch', 254, 27, { operation: 'lookup', pathArgument: createPathArgument(true, 1) }],
  ['getdents', 78, absent, { operation: 'list', pathArgument: descriptorArgument }],
  ['getdents64', 217, 61, { operation: 'list', pathArgument: descriptorArgument }],
  ['open', 2, absent, { operation: 'open', pathArgument: createPathArgument(true), flags: 1 }],
  ['openat', 257, 56, { operation: 'open', pathArgument: createAtArgument(true), flags: 2 }],
  ['openat2', 437, 437, { operation: 'openat2', pathArgument: createAtArgument(true) }],
  ['access', 21, absent, { operation: 'access', pathArgument: createPathArgument(true), mode: 1 }],
  ['faccessat', 269, 48, { operation: 'access', pathArgument: createAtArgument(true), mode: 2 }],
  ['faccessat2', 439, 439, { operation: 'access', pathArgument: createAtArgument(3), mode: 2 }],
  ['chdir', 80, 49, { operation: 'lookup', pathArgument: createPathArgument(true) }],
  ['execve', 59, 221, { operation: 'execute', pathArgument: createPathArgument(true) }],
  ['execveat', 322, 281, { operation: 'execute', pathArgument: createAtArgument(4) }],
  ['creat', 85, absent, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['truncate', 76, 45, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['chmod', 90, absent, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['fchmod', 91, 52, { operation: 'modify', pathArgument: descriptorArgument }],
  ['fchmodat', 268, 53, { operation: 'modify', pathArgument: createAtArgument(true) }],
  ['fchmodat2', 452, 452, { operation: 'modify', pathArgument: createAtArgument(3) }],
  ['chown', 92, absent, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['fchown', 93, 55, { operation: 'modify', pathArgument: descriptorArgument }],
  ['lchown', 94, absent, { operation: 'modify', pathArgument: createPathArgument(false) }],
  ['fchownat', 260, 54, { operation: 'modify', pathArgument: createAtArgument(4) }],
  ['utime', 132, absent, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['utimes', 235, absent, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['futimesat', 261, absent, { operation: 'modify', pathArgument: createAtArgument(true) }],
  ['utimensat', 280, 88, { operation: 'modify', pathArgument: createAtArgument(3) }],
  ['setxattr', 188, 5, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['lsetxattr', 189, 6, { operation: 'modify', pathArgument: createPathArgument(false) }],
  ['fsetxattr', 190, 7, { operation: 'modify', pathArgument: descriptorArgument }],
  ['removexattr', 197, 14, { operation: 'modify', pathArgument: createPathArgument(true) }],
  ['lremovexattr', 198, 15, { operation: 'modify', pathArgument: createPathArgument(false) }],
  ['fremovexattr', 199, 16, { operation: 'modify', pathArgument: descriptorArgument }],
  ['mkdir', 83, absent, { operation: 'create', pathArgument: createPathArgument(false) }],
  ['mkdirat', 258, 34, { operation: 'create', pathArgument: createAtArgument(false) }],
  ['mknod', 133, absent, { operation: 'create', pathArgument: createPathArgument(false) }],
  ['mknodat', 259, 33, { operation: 'create', pathArgument: createAtArgument(false) }],
  ['symlink', 88, absent, { operation: 'symlink', pathArgument: createPathArgument(false, 1) }],
  ['symlinkat', 266, 36, { operation: 'symlink', pathArgument: createAtArgument(false, 1) }],
  [
    'link',
    86,
    absent,
    { operation: 'link', pathArgument: createPathArgument(false), targetArgument: createPathArgument(false, 1) },
  ],
  [
    'linkat',
    265,
    37,
    { operation: 'link', pathArgument: createAtArgument(false), targetArgument: createAtArgument(false, 2) },
  ],
  ['unlink', 87, absent, { operation: 'remove', pathArgument: createPathArgument(false) }],
  ['rmdir', 84, absent, { operation: 'remove', pathArgument: createPathArgument(false) }],
  ['unlinkat', 263, 35, { operation: 'remove', pathArgument: createAtArgument(false) }],
  [
    'rename',
    82,
    absent,
    { operation: 'rename', pathArgument: createPathArgument(false), targetArgument: createPathArgument(false, 1) },
  ],
  [
    'renameat',
    264,
    38,
    { operation: 'rename', pathArgument: createAtArgument(false), targetArgument: createAtArgument(false, 2) },
  ],
  [
    'renameat2',
    316,
    276,
    { operation: 'rename', pathArgument: createAtArgument(false), targetArgument: createAtArgument(false, 2) },
  ],
  ['socket', 41, 198, { operation: 'socket' }],
  ['bind', 49, 200, { operation: 'bind' }],
  ['connect', 42, 203, { operation: 'connect' }],
  ['sendto', 44, 206, { operation: 'send' }, { argumentIndex: 5, has: 'none', bits: 0xffffffff }],
  ['flock', 73, 32, { operation: 'lock', pathArgument: descriptorArgument }],
  // Every lock command has this bit, and few other commands do.
  [
    'fcntl',
    72,
    25,
    { operation: 'fcntl', pathArgument: descriptorArgument },
    { argumentIndex: 1, has: 'none', bits: 4 },
  ],
  ['shmget', 29, 194, { operation: 'ipc', table: 'shm' }],
  ['semget', 64, 190, { operation: 'ipc', table: 'sem' }],
  ['msgget', 68, 186, { operation: 'ipc', table: 'msg' }],
  ['mq_open', 240, 180, { operation: 'queue' }],
  ['kill', 62, 129, { operation: 'signal' }],
  ['pidfd_open', 434, 434, { operation: 'signal' }],
  ['tkill', 200, 130, { operation: 'signal-thread', signal: 1 }, { argumentIndex: 1, has: 'any', bits: 16 }],
  ['tgkill', 234, 131, { operation: 'signal-thread', signal: 2 }, { argumentIndex: 2, has: 'any', bits: 16 }],
  ['rt_sigaction', 13, 134, { operation: 'sigaction' }, { argumentIndex: 1, has: 'none', bits: 0xffffffff }],
  ['setsid', 112, 157, { operation: 'session' }],
  ['mount', 165, 40, { operation: 'mount' }],
  ['umount2', 166, 39, { operation: 'mount' }],
  ['pivot_root', 155, 41, { operation: 'mount' }],
  ['chroot', 161, 51, { operation: 'mount' }],
  ['setns', 308, 268, { operation: 'mount' }],
  ['move_mount', 429, 429, { operation: 'mount' }],
  ['unshare', 272, 97, { operation: 'mount' }, { argumentIndex: 0, has: 'none', bits: namespaceFlags }],
];

const isArm64 = process.arch === 'arm64';
export const architecture = isArm64
  ? { audit: 0xc00000b7, seccomp: 277, wait4: 260 }
  : { audit: 0xc000003e, seccomp: 317, wait4: 61 };
export const ioUringSetup = 425;
/** Later syscalls, such as getxattrat, may take paths that `syscallRows` does not describe. */
export const firstUnknownSyscall = 463;

/** The traced syscalls of this architecture. */
export const syscalls: readonly Syscall[] = syscallRows.flatMap(([, x64Number, arm64Number, spec, exemption]) => {
  const number = isArm64 ? arm64Number : x64Number;
  return number === undefined ? [] : { number, spec, exemption };
});
