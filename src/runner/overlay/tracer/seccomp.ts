import { constants } from 'node:os';
import { bindAsyncFunction, bindFunction, getBufferAddress, getLastErrorName } from '../../../platform/libc.ts';
import { JobFailureError } from '../../runner.ts';
import { architecture, firstUnknownSyscall, ioUringSetup, type Syscall, syscalls } from './syscalls.ts';

type Instruction = [code: number, ifTrue: number, ifFalse: number, operand: number];

const createLoad = (offset: number): Instruction => [0x20, 0, 0, offset];
const createReturn = (action: number): Instruction => [0x06, 0, 0, action];
const [jumpIfEqual, jumpIfAtLeast, jumpIfBitsSet] = [0x15, 0x35, 0x45];
const [allowAction, notifyAction, errnoAction] = [0x7fff0000, 0x7fc00000, 0x50000];
const fieldOffsets = { number: 0, architecture: 4, arguments: 16 };
const [setNoNewPrivileges, setFilter] = [38, 1];
const [newListener, waitKillable] = [8, 32];

const pollDescriptors = bindFunction('int poll(void *, unsigned long, int)');
const ioctl = bindFunction('int ioctl(int, unsigned long, void *)');
const callIoctlWithValue = bindFunction('int ioctl(int, unsigned long, unsigned long)');
const transferSignature = '(int, void *, unsigned long, void *, unsigned long, unsigned long)';
const readMemory = bindFunction(`long process_vm_readv${transferSignature}`);
const writeMemory = bindFunction(`long process_vm_writev${transferSignature}`);

const ioctlRequests = { receive: 0xc0502100, send: 0xc0182101, isValid: 0x40082102, setFlags: 0x40082104 };
const [pollIn, continueFlag, syncWakeUp] = [1, 1, 1];
const pageBytes = 4096;
const shortPathBytes = 256;

/** Installs the filter on the thread pool's only thread and its descendants. Returns the listener descriptor. */
export async function installFilter(): Promise<number> {
  const instructions = createFilterProgram();
  const code = Buffer.alloc(8 * instructions.length);
  for (const [index, [operation, ifTrue, ifFalse, operand]] of instructions.entries()) {
    code.writeUInt32LE((operation | (ifTrue << 16) | (ifFalse << 24)) >>> 0, 8 * index);
    code.writeUInt32LE(operand, 8 * index + 4);
  }
  const program = Buffer.alloc(16);
  program.writeUInt16LE(instructions.length);
  program.writeBigUInt64LE(getBufferAddress(code), 8);

  await bindAsyncFunction('int prctl(int, long, long, long, long)')(setNoNewPrivileges, 1, 0, 0, 0);
  const syscall = bindAsyncFunction('long syscall(long, long, long, void *, void *)');
  // The kernel ignores the last argument, which keeps `code` from being garbage-collected during the call.
  const installWithFlags = (flags: number) => syscall(architecture.seccomp, setFilter, flags, program, code);
  let listener = await installWithFlags(newListener | waitKillable);
  // Before Linux 5.19 a signal can also interrupt a syscall that the tracer is handling. The response then fails.
  if (listener < 0) listener = await installWithFlags(newListener);
  if (listener < 0)
    throw new JobFailureError({ reason: 'error', detail: 'seccomp(2) returned no listener', cause: 'tap' });
  return listener;
}

function createFilterProgram(): Instruction[] {
  const createBranch = (jumpCode: number, operand: number, body: Instruction[]): Instruction[] => [
    [jumpCode, 0, body.length, operand],
    ...body,
  ];
  const compileRule = ({ number, exemption }: Syscall) => {
    if (!exemption) return createBranch(jumpIfEqual, number, [createReturn(notifyAction)]);
    const [actionIfSet, actionIfClear] =
      exemption.has === 'any' ? [allowAction, notifyAction] : [notifyAction, allowAction];
    const loadArgument = createLoad(fieldOffsets.arguments + 8 * exemption.argumentIndex);
    return createBranch(jumpIfEqual, number, [
      loadArgument,
      ...createBranch(jumpIfBitsSet, exemption.bits, [createReturn(actionIfSet)]),
      createReturn(actionIfClear),
    ]);
  };
  return [
    createLoad(fieldOffsets.architecture),
    [jumpIfEqual, 1, 0, architecture.audit],
    createReturn(notifyAction),
    createLoad(fieldOffsets.number),
    ...createBranch(jumpIfAtLeast, firstUnknownSyscall, [createReturn(notifyAction)]),
    // io_uring would hide file access from the tracer. Its users fall back to ordinary syscalls.
    ...createBranch(jumpIfEqual, ioUringSetup, [createReturn(errnoAction | constants.errno.ENOSYS)]),
    ...syscalls.flatMap(compileRule),
    createReturn(allowAction),
  ];
}

/** Receives the syscalls of a sandbox one at a time. Each is blocked in the kernel until `respond` is called. */
export class SeccompListener {
  /** The number of blocked syscalls that were interrupted by a signal or by the exit of their process. */
  interruptedCount = 0;
  readonly #fd: number;
  readonly #pollFds = Buffer.alloc(16);
  readonly #notification = Buffer.alloc(80);
  readonly #response = Buffer.alloc(24);
  readonly #memory = Buffer.alloc(pageBytes);
  readonly #localIovec = Buffer.alloc(16);
  readonly #remoteIovec = Buffer.alloc(16);
  #lastId: number | undefined;

  /** `livenessFd` is a descriptor that hangs up when the host exits. */
  constructor(fd: number, livenessFd: number) {
    this.#fd = fd;
    this.#pollFds.writeInt32LE(fd);
    this.#pollFds.writeInt16LE(pollIn, 4);
    this.#pollFds.writeInt32LE(livenessFd, 8);
    this.#localIovec.writeBigUInt64LE(getBufferAddress(this.#memory));
    this.#localIovec.writeUInt32LE(pageBytes, 8);
    // Since Linux 6.6 this flag wakes the peer on the same CPU, which makes a syscall several times cheaper.
    callIoctlWithValue(fd, ioctlRequests.setFlags, syncWakeUp);
  }

  /** Waits up to `timeoutMs` for the next syscall. `closed` means that the sandbox or the host has exited. */
  receive(timeoutMs: number): 'syscall' | 'idle' | 'closed' {
    if (pollDescriptors(this.#pollFds, 2, timeoutMs) <= 0) return 'idle';
    if (this.#pollFds.readInt16LE(14) !== 0 || !(this.#pollFds.readInt16LE(6) & pollIn)) return 'closed';
    if (ioctl(this.#fd, ioctlRequests.receive, this.#notification.fill(0)) < 0) return 'idle';
    // Ids are consecutive, so a gap is a syscall that was interrupted before its notification was received.
    const id = this.#notification.readUInt32LE(0);
    if (this.#lastId !== undefined) this.interruptedCount += (id - this.#lastId - 1) >>> 0;
    this.#lastId = id;
    return 'syscall';
  }

  /** Continues the current syscall if `errno` is 0, and otherwise fails the syscall with `errno`. */
  respond(errno = 0): void {
    this.#notification.copy(this.#response, 0, 0, 8);
    this.#response.writeInt32LE(-errno, 16);
    this.#response.writeUInt32LE(errno ? 0 : continueFlag, 20);
    if (ioctl(this.#fd, ioctlRequests.send, this.#response) < 0) this.interruptedCount++;
  }

  /** Whether the current syscall is still blocked. */
  get isBlocked(): boolean {
    return ioctl(this.#fd, ioctlRequests.isValid, this.#notification) === 0;
  }

  get threadId(): number {
    return this.#notification.readUInt32LE(8);
  }

  /** The syscall number, or `undefined` for a syscall of another architecture. */
  get number(): number | undefined {
    return this.#notification.readUInt32LE(20) === architecture.audit ? this.#notification.readInt32LE(16) : undefined;
  }

  getArgument(argumentIndex: number): number {
    return this.#notification.readInt32LE(32 + 8 * argumentIndex);
  }

  /** Reads up to `length` bytes from the pointer in `argumentIndex`. The buffer is valid until the next read. */
  readBytes(argumentIndex: number, length: number): Buffer {
    return this.#memory.subarray(0, this.#readArgument(argumentIndex, length));
  }

  /** Reads the C string at the pointer in `argumentIndex`. Returns '' for a null pointer. */
  readString(argumentIndex: number): string {
    let length = this.#readArgument(argumentIndex, shortPathBytes);
    if (length === 0) return '';
    let end = this.#memory.indexOf(0);
    if (end < 0 || end >= length) {
      length = this.#readArgument(argumentIndex, pageBytes);
      end = this.#memory.indexOf(0);
    }
    return this.#memory.toString('utf8', 0, end < 0 ? length : end);
  }

  /** Writes `bytes` to the pointer in `argumentIndex`, if the caller's memory is writable. */
  writeBytes(argumentIndex: number, bytes: Buffer): void {
    bytes.copy(this.#memory);
    this.#setRemoteIovec(argumentIndex, bytes.length);
    if (this.isBlocked) writeMemory(this.threadId, this.#localIovec, 1, this.#remoteIovec, 1, 0);
  }

  #setRemoteIovec(argumentIndex: number, length: number): void {
    this.#remoteIovec.writeInt32LE(this.getArgument(argumentIndex));
    this.#remoteIovec.writeInt32LE(this.#notification.readInt32LE(36 + 8 * argumentIndex), 4);
    this.#remoteIovec.writeUInt32LE(Math.max(0, Math.min(length, pageBytes)), 8);
  }

  #readArgument(argumentIndex: number, length: number): number {
    this.#setRemoteIovec(argumentIndex, length);
    const byteCount = readMemory(this.threadId, this.#localIovec, 1, this.#remoteIovec, 1, 0);
    if (byteCount >= 0) return byteCount;
    // An invalid pointer makes the syscall itself fail with EFAULT.
    return getLastErrorName() === 'EFAULT' ? 0 : throwInspectionFailure();
  }
}

/** Fails the run because the memory or the /proc entries of the calling process are unreadable. */
export function throwInspectionFailure(): never {
  throw new JobFailureError({ reason: 'tainted', detail: 'the tracer could not inspect a process', cause: 'tap' });
}
