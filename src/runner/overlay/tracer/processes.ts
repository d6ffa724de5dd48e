import { readdirSync, statfsSync } from 'node:fs';
import { readEntryStats } from '../../../platform/files.ts';
import { readKernelFile } from '../../../platform/machine.ts';
import { readProcessInfo } from '../../../platform/process-table.ts';
import { throwViolation } from '../../runner.ts';

/** Throws a violation if `pid` exists only outside the sandbox, where the run cannot see the process. */
export function checkProcessAccess(pid: number, threadId: number): void {
  if (!(pid > 0) || readEntryStats(`/proc/${threadId}/root/proc/${pid}`)) return;
  // Exited children of the run have low pids. Outside the sandbox those are kernel threads, with no command line.
  if (readKernelFile(`/proc/${pid}/cmdline`)) throwViolation('accessed a process outside the sandbox');
}

/** Throws a violation if `key` names a System V object outside the sandbox. Key 0 creates a private object. */
export function checkIpcKey(table: string, key: number): void {
  if (key !== 0 && new RegExp(`^ *${key} `, 'm').test(readKernelFile(`/proc/sysvipc/${table}`) ?? ''))
    throwViolation('used shared memory, a semaphore or a message queue outside the sandbox');
}

/** The processes of a sandbox, read through the /proc of the shell that started the command. */
export class SandboxProcesses {
  readonly #shellPid: number;
  readonly #procDir: string;
  readonly #launcherPids: Set<string>;

  constructor(shellPid: number) {
    this.#shellPid = shellPid;
    this.#procDir = `/proc/${shellPid}/root/proc`;
    this.#launcherPids = new Set(readdirSync(this.#procDir));
  }

  /** Lists the /proc directories of the command's running processes. */
  listRunning(): string[] {
    return readdirSync(this.#procDir)
      .filter((name) => /^\d+$/.test(name) && !this.#launcherPids.has(name))
      .map((pid) => `${this.#procDir}/${pid}`);
  }

  /** Returns the unreclaimable memory of the command's running processes, including shared memory. */
  getMemoryBytes(): number {
    const kilobytes = this.listRunning().map((dir) =>
      Number(/^RssAnon:\s*(\d+)/m.exec(readProcessStatus(dir))?.[1] ?? 0),
    );
    const { blocks, bfree, bsize } = statfsSync(`/proc/${this.#shellPid}/root/dev/shm`);
    return 1024 * kilobytes.reduce((sum, size) => sum + size, 0) + (blocks - bfree) * bsize;
  }

  /** Returns the CPU time of all children that the shell has reaped. */
  getCpuMs(): number {
    return readProcessInfo(this.#shellPid)?.childrenCpuMs ?? 0;
  }
}

/** Reports new sessions. Each has a new scheduler autogroup, whose priority the host must lower. */
export class SessionMonitor {
  readonly #pendingThreads = new Set<number>();
  readonly #onSession: (leaderPid: number) => void;

  constructor(onSession: (leaderPid: number) => void) {
    this.#onSession = onSession;
  }

  /** Records that `threadId` is calling setsid(2). */
  recordSetsid(threadId: number): void {
    this.#pendingThreads.add(threadId);
  }

  /** Reports the pending threads that have become session leaders. */
  reportNewSessions(): void {
    for (const pid of this.#pendingThreads) {
      const session = readProcessInfo(pid)?.session;
      if (session === pid) this.#onSession(pid);
      if (session === pid || session === undefined) this.#pendingThreads.delete(pid);
    }
  }
}

function readProcessStatus(dir: string): string {
  return readKernelFile(`${dir}/status`) ?? '';
}
