import { constants } from 'node:os';
import { readKernelFile } from '../../../platform/machine.ts';
import { throwViolation } from '../../runner.ts';
import { readLink } from './path-resolver.ts';
import type { SeccompListener } from './seccomp.ts';
import { architecture } from './syscalls.ts';

const { SIGALRM, SIGCHLD, SIGINT, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS } = constants.signals;
const [saRestart, saResetHand] = [0x10000000, 0x80000000];
const [sigDefault, sigIgnore] = [0n, 1n];
/** Exceeds the number of concurrently blocked syscalls, so the id gap of an exited process appears within this many. */
const maxBlockedSyscalls = 256;

/** A process with signal handlers that lack SA_RESTART. */
interface InterruptibleProcess {
  signals: Set<number>;
  /** The syscall count at which the process was found to have exited. */
  exitSyscallCount?: number;
}

/**
 * A signal interrupts a syscall that is blocked on the tracer. Usually the syscall is restarted, or the caller has
 * exited. After a handler without SA_RESTART the syscall fails with EINTR, which a real `stat` never does. The tracer
 * learns only that some syscall was interrupted, so the run is valid only if none of its processes can have got EINTR.
 */
export class SignalMonitor {
  readonly #interruptibleProcesses = new Map<number, InterruptibleProcess>();
  readonly #sentSignals = new Set<number>();
  readonly #execThreads = new Set<number>();

  /** `action` is the kernel's `struct sigaction`. */
  recordHandler(threadId: number, signal: number, action: Buffer): void {
    if (action.length < 12) return;
    const [handler, flags] = [action.readBigUInt64LE(0), action.readUInt32LE(8)];
    // A one-shot handler for a termination signal cleans up and then raises the same signal again.
    const isTerminating = flags & saResetHand && (signal === SIGINT || signal === SIGTERM);
    if (handler === sigDefault || handler === sigIgnore || flags & saRestart || isTerminating) {
      this.#interruptibleProcesses.get(threadId)?.signals.delete(signal);
      return;
    }
    const pid = this.#interruptibleProcesses.has(threadId)
      ? threadId
      : Number(readStatusField(threadId, 'Tgid') ?? threadId);
    this.#interruptibleProcesses.set(pid, {
      signals: (this.#interruptibleProcesses.get(pid)?.signals ?? new Set()).add(signal),
    });
  }

  recordSignal(signal: number): void {
    this.#sentSignals.add(signal);
  }

  /** Records that `threadId` is calling execve(2). */
  recordExec(threadId: number): void {
    this.#execThreads.add(threadId);
  }

  /** Call periodically, with the number of syscalls received so far. */
  removeExitedProcesses(syscallCount: number): void {
    for (const [pid, processState] of this.#interruptibleProcesses) {
      if (processState.exitSyscallCount === undefined)
        processState.exitSyscallCount = readStatusField(pid, 'Tgid') ? undefined : syscallCount;
      else if (syscallCount > processState.exitSyscallCount + maxBlockedSyscalls)
        this.#interruptibleProcesses.delete(pid);
    }
  }

  /** Call after a syscall was interrupted, before handling the next syscall. */
  checkInterruption(): void {
    for (const [pid, { signals }] of this.#interruptibleProcesses) {
      const deliverableSignals = [...signals].filter(
        (signal) => canArriveUntraced(signal) || this.#sentSignals.has(signal),
      );
      if (deliverableSignals.length === 0) continue;
      // execve(2) resets every handler.
      const caughtMask = BigInt(`0x${readStatusField(pid, 'SigCgt') ?? 'f'.repeat(16)}`);
      const interruptingSignals = deliverableSignals.filter((signal) => (caughtMask >> BigInt(signal - 1)) & 1n);
      if (interruptingSignals.some((signal) => signal !== SIGCHLD || !this.#isOnlyWaiting(pid)))
        throwViolation('a signal interrupted a traced syscall');
    }
  }

  /** Whether `pid`, such as the shell of a package script, has only been waiting for its single child. */
  #isOnlyWaiting(pid: number): boolean {
    const childPid = Number(readKernelFile(`/proc/${pid}/task/${pid}/children`));
    return (
      this.#execThreads.has(childPid) &&
      readStatusField(pid, 'Threads') === '1' &&
      readKernelFile(`/proc/${pid}/syscall`)?.startsWith(`${architecture.wait4} `) === true
    );
  }
}

/**
 * Adds SA_RESTART to the SIGCHLD handler of dash (Debian's `sh`), because any pipeline in a script could otherwise get
 * EINTR. dash retries interrupted syscalls anyway. The current syscall of `listener` must be `rt_sigaction`.
 */
export function addRestartFlagForDash(listener: SeccompListener): void {
  if (listener.getArgument(0) !== SIGCHLD || !readLink(`/proc/${listener.threadId}/exe`)?.endsWith('/dash')) return;
  const action = Buffer.from(listener.readBytes(1, 12));
  if (action.length < 12) return;
  action.writeUInt32LE((action.readUInt32LE(8) | saRestart) >>> 0, 8);
  listener.writeBytes(1, action);
}

/** Whether `signal` can arrive untraced: from a timer or a child, or from a thread if its number is above 15. */
function canArriveUntraced(signal: number): boolean {
  return signal === SIGALRM || (signal > SIGTERM && ![SIGXCPU, SIGXFSZ, SIGSYS].includes(signal));
}

/** Returns the field `name` of /proc/`pid`/status, or `undefined` once the process has exited. */
function readStatusField(pid: number, name: string): string | undefined {
  const status = readKernelFile(`/proc/${pid}/status`) ?? '';
  return /^State:\s*[ZX]/m.test(status) ? undefined : new RegExp(`^${name}:\\s*(\\w+)`, 'm').exec(status)?.[1];
}
