import { execFile } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { getPriority, setPriority } from 'node:os';
import { getErrorCode } from '../util/errors.ts';
import { readCgroup, readKernelFile } from './machine.ts';

const idleNice = 19;
/** Used where a nice value cannot be decreased again: a joined job keeps this value and must not starve. */
const irreversibleNice = 5;
const capSysNice = 1n << 23n;
const autogroupRetryMs = 35;

export interface Priority {
  /** Restores the priority of a real call. Returns false if the system does not permit that. */
  promote(): boolean;
}

/** Lowers the priority of `pid`, just spawned with `detached: true`, and of its descendants. Never throws. */
export function lowerPriority(pid: number): Priority {
  return areAutogroupsEnabled() ? lowerAutogroup(pid) : lowerNice(pid);
}

/** With autogroups, nice values apply only within a session. A cgroup's CPU controller disables autogroups. */
function areAutogroupsEnabled(): boolean {
  if (readKernelFile('/proc/sys/kernel/sched_autogroup_enabled') !== '1') return false;
  const { path, legacy } = readCgroup('cpu');
  return legacy ? path === '/' : !existsSync(`/sys/fs/cgroup/${path.split('/')[1]}/cpu.weight`);
}

function lowerAutogroup(pid: number): Priority {
  const file = `/proc/${pid}/autogroup`;
  const readAutogroup = (path: string) => readKernelFile(path)?.split(' ')[0];
  const group = readAutogroup(file);
  let retryTimer: NodeJS.Timeout | undefined;
  const setNice = (nice: number) => {
    clearTimeout(retryTimer);
    // Skip the autogroup of this process, and that of a later process that reused `pid`.
    if (group === readAutogroup('/proc/self/autogroup') || group !== readAutogroup(file)) return;
    try {
      writeFileSync(file, String(nice));
    } catch (error) {
      // The kernel accepts ten such writes per second from all unprivileged processes together.
      if (getErrorCode(error) === 'EAGAIN') retryTimer = setTimeout(setNice, autogroupRetryMs, nice).unref();
    }
  };
  setNice(idleNice);
  return {
    promote() {
      setNice(0);
      return true;
    },
  };
}

function lowerNice(pid: number): Priority {
  const originalNice = getPriority();
  const isReversible = canDecreaseNice();
  try {
    setPriority(pid, Math.max(originalNice, isReversible ? idleNice : irreversibleNice));
  } catch {
    // The process has already exited.
  }
  return {
    promote() {
      // `setPriority` applies to one process, and the job is now a process group.
      if (isReversible) execFile('renice', [String(originalNice), '-g', String(pid)], () => {});
      return isReversible;
    },
  };
}

function canDecreaseNice(): boolean {
  const capabilities = readKernelFile('/proc/self/status')?.match(/^CapEff:\s*(\w+)/m)?.[1];
  return capabilities ? (BigInt(`0x${capabilities}`) & capSysNice) !== 0n : process.getuid?.() === 0;
}
