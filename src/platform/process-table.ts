import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { readKernelFile } from './machine.ts';

/** The unit of the times under /proc. */
export const tickMs = 10;

export interface ProcessInfo {
  pid: number;
  parent: number;
  group: number;
  /** Available only on Linux. */
  session?: number;
  zombie: boolean;
  cpuMs: number;
  /** The CPU time of the children that the process has reaped. Available only on Linux. */
  childrenCpuMs?: number;
}

/** Returns `undefined` if `pid` does not exist or /proc is unavailable. */
export function readProcessInfo(pid: number): ProcessInfo | undefined {
  const fields = readKernelFile(`/proc/${pid}/stat`)?.split(') ').at(-1)?.split(' ');
  if (!fields) return undefined;
  const getField = (index: number) => Number(fields[index]);
  return {
    pid,
    parent: getField(1),
    group: getField(2),
    session: getField(3),
    zombie: fields[0] === 'Z' || fields[0] === 'X',
    cpuMs: tickMs * (getField(11) + getField(12)),
    childrenCpuMs: tickMs * (getField(13) + getField(14)),
  };
}

/** Returns an empty array if a sandbox hides the process table. */
export function listProcesses(): ProcessInfo[] {
  if (process.platform !== 'linux') return listProcessesWithPs();
  return readdirSync('/proc').flatMap((name) => (/^\d+$/.test(name) && readProcessInfo(Number(name))) || []);
}

export function listProcessesWithPs(): ProcessInfo[] {
  const columns = ['pid=', 'stat=', 'ppid=', 'pgid=', 'time='].flatMap((column) => ['-o', column]);
  const rows = spawnSync('/bin/ps', ['-A', ...columns], { encoding: 'utf8' }).stdout?.split('\n') ?? [];
  return rows.flatMap((row) => {
    const [pid, state, parent, group, time = ''] = row.trim().split(/\s+/);
    if (!state) return [];
    const cpuMs = time.split(':').reduce((sum, part) => sum * 60 + 1000 * Number(part), 0);
    return { pid: Number(pid), parent: Number(parent), group: Number(group), zombie: state.startsWith('Z'), cpuMs };
  });
}

/** Returns `roots` and their descendants among `processes`. */
export function collectDescendants(roots: readonly ProcessInfo[], processes: readonly ProcessInfo[]): ProcessInfo[] {
  const members = new Set(roots);
  for (const { pid } of members)
    for (const candidate of processes) if (candidate.parent === pid) members.add(candidate);
  return [...members];
}

/** Signals and their grace periods in ms. SIGINT is first, because test runners tear down fixtures on SIGINT. */
const escalationSteps = [
  ['SIGINT', 500],
  ['SIGTERM', 1000],
  ['SIGKILL', 1000],
] as const;
const exitPollIntervalMs = 5;

/** A process that was spawned with `detached: true`, and its descendants. */
export class ProcessTree {
  readonly #leaderPid: number;
  /** Kept between scans, because a child that left the group is traceable only while its parent is alive. */
  #groups: Set<number>;

  constructor(leaderPid: number) {
    this.#leaderPid = leaderPid;
    this.#groups = new Set([leaderPid]);
  }

  /** Returns whether every process exited within `timeoutMs`. */
  async waitForExit(timeoutMs: number): Promise<boolean> {
    const deadline = performance.now() + timeoutMs;
    while (this.#refreshGroups()) {
      if (performance.now() > deadline) return false;
      await setTimeout(exitPollIntervalMs);
    }
    return true;
  }

  async stop(): Promise<void> {
    this.#refreshGroups();
    for (const [signal, graceMs] of escalationSteps) {
      for (const group of this.#groups) signalGroup(group, signal);
      if (await this.waitForExit(graceMs)) return;
    }
  }

  /** Updates the set of process groups, and returns whether any process remains. */
  #refreshGroups(): boolean {
    // In a container without a reaper, zombies remain indefinitely.
    const processes = listProcesses().filter(({ zombie }) => !zombie);
    if (processes.length === 0) return signalGroup(this.#leaderPid, 0); // A sandbox hides the process table.
    const trackedProcesses = processes.filter(
      ({ group, session }) => session === this.#leaderPid || this.#groups.has(group),
    );
    const members = collectDescendants(trackedProcesses, processes);
    this.#groups = new Set(members.map(({ group }) => group));
    return members.length > 0;
  }
}

export function signalGroup(group: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-group, signal);
  } catch {
    return false;
  }
}
