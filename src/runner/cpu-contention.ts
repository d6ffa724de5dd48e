import { existsSync, readFileSync } from 'node:fs';
import { cpus } from 'node:os';
import type { Failure } from '../engine/failure.ts';
import type { Check } from '../engine/operation.ts';
import { listDirectoryNames } from '../platform/files.ts';
import { readKernelFile } from '../platform/machine.ts';
import { collectDescendants, listProcesses, readProcessInfo, tickMs } from '../platform/process-table.ts';
import type { CheckOutput } from './runner.ts';

/** Cumulative counters. Only the difference between two samples is meaningful. */
export interface CpuSample {
  timeMs: number;
  /** The job's CPU time. */
  cpuTimeMs: number;
  /** The time for which the job's threads were runnable but not running. */
  waitMs: number;
  /** The CPU time of the whole machine, including the job's. */
  machineCpuMs: number;
}

/** A machine with less than this fraction of idle time is saturated. */
const minIdleFraction = 0.1;

/** The job's maximum CPU time lost to other processes in one second. Two concurrent jobs often reach `slowed`. */
export type ContentionLevel = 'none' | 'slowed' | 'starved';

const windowMs = 1000;
const contentionThresholds = [
  { level: 'starved', minLostMs: 300, minSlowdown: 3 },
  { level: 'slowed', minLostMs: 100, minSlowdown: 1.25 },
] as const;
const minSampleIntervalMs = 100;
/** The delay after a sample is at least this multiple of the sample's CPU time. */
const delayPerSampleCost = 30;
/** The exit code of timeout(1). */
const timeoutExitCode = 124;
const timeoutPattern = /timed?[ _-]?out|time limit|deadline|too (long|slow)|exceeded/i;

/** Returns a function that samples the CPU usage of the process `rootPid` and its descendants. */
function createCpuSampler(rootPid: number): () => CpuSample {
  const hasSchedulerStats = ['children', 'schedstat'].every((name) => existsSync(`/proc/thread-self/${name}`));
  return hasSchedulerStats ? createRunQueueSampler(rootPid) : createEstimatingSampler(rootPid);
}

/** Linux reports each thread's time in the run queue, which includes cgroup throttling. */
function createRunQueueSampler(rootPid: number): () => CpuSample {
  const waitCounters = new CounterSum();
  let cpuTimeMs = 0;
  return () => {
    const pids = [rootPid];
    const waitMsByThread = new Map<string, number>();
    let processTreeCpuMs = 0;
    for (const pid of pids) {
      const { cpuMs = 0, childrenCpuMs = 0 } = readProcessInfo(pid) ?? {};
      processTreeCpuMs += cpuMs + childrenCpuMs;
      for (const name of listDirectoryNames(`/proc/${pid}/task`)) {
        const threadDir = `/proc/${pid}/task/${name}`;
        waitMsByThread.set(threadDir, readRunQueueMs(threadDir));
        pids.push(...(readKernelFile(`${threadDir}/children`)?.match(/\d+/g) ?? []).map(Number));
      }
    }
    cpuTimeMs = Math.max(cpuTimeMs, processTreeCpuMs);
    const [user, nice, system] = readKernelFile('/proc/stat')?.match(/\d+/g) ?? [];
    const machineCpuMs = tickMs * (Number(user) + Number(nice) + Number(system));
    return { timeMs: performance.now(), cpuTimeMs, waitMs: waitCounters.add(waitMsByThread), machineCpuMs };
  };
}

/** macOS reports no run queue time, so the job is assumed to wait whenever the machine is saturated. */
export function createEstimatingSampler(
  rootPid: number,
  readProcesses = listProcesses,
  listCpus = cpus,
): () => CpuSample {
  const cpuCounters = new CounterSum();
  let previousCpuTimes: { machineCpuMs: number; idleMs: number } | undefined;
  let waitMs = 0;
  return () => {
    const processes = readProcesses();
    const jobProcesses = collectDescendants(
      processes.filter(({ pid }) => pid === rootPid),
      processes,
    );
    const cpuTimes = { machineCpuMs: 0, idleMs: 0 };
    for (const { times } of listCpus()) {
      cpuTimes.machineCpuMs += times.user + times.nice + times.sys;
      cpuTimes.idleMs += times.idle;
    }
    const { machineCpuMs, idleMs } = previousCpuTimes ?? cpuTimes;
    if (cpuTimes.idleMs - idleMs < minIdleFraction * (cpuTimes.machineCpuMs - machineCpuMs))
      waitMs += cpuTimes.machineCpuMs - machineCpuMs;
    previousCpuTimes = cpuTimes;
    const cpuTimeMs = cpuCounters.add(new Map(jobProcesses.map(({ pid, cpuMs }) => [`${pid}`, cpuMs])));
    return { timeMs: performance.now(), cpuTimeMs, waitMs, machineCpuMs: cpuTimes.machineCpuMs };
  };
}

/** Sums the increments of a changing set of counters. */
class CounterSum {
  #previousCounters: ReadonlyMap<string, number> = new Map();
  #sum = 0;

  add(counters: ReadonlyMap<string, number>): number {
    for (const [name, value] of counters) this.#sum += Math.max(0, value - (this.#previousCounters.get(name) ?? 0));
    this.#previousCounters = counters;
    return this.#sum;
  }
}

function readRunQueueMs(threadDir: string): number {
  return Number(readKernelFile(`${threadDir}/schedstat`)?.split(' ')[1] ?? 0) / 1e6;
}

/** Measures the CPU contention of a job while its priority is low. */
export class ContentionMeter {
  readonly #readSample: () => CpuSample;
  readonly #samples: CpuSample[] = [];
  #timer: NodeJS.Timeout | undefined;
  #isPromoted = false;

  constructor(rootPid: number) {
    this.#readSample = createCpuSampler(rootPid);
    this.#recordSample();
  }

  /** Stops sampling after one more sample, which is needed because the kernel counts a wait when the wait ends. */
  recordPromotion(): void {
    this.#isPromoted = true;
  }

  stop(): ContentionLevel {
    clearTimeout(this.#timer);
    return getContentionLevel(this.#samples);
  }

  #recordSample(): void {
    const cpuBefore = process.cpuUsage();
    this.#samples.push(this.#readSample());
    const { user, system } = process.cpuUsage(cpuBefore);
    const delayMs = Math.min(windowMs, Math.max(minSampleIntervalMs, (delayPerSampleCost * (user + system)) / 1000));
    if (!this.#isPromoted) this.#timer = setTimeout(() => this.#recordSample(), delayMs).unref();
  }
}

export function getContentionLevel(samples: readonly CpuSample[]): ContentionLevel {
  let startIndex = 0;
  const windows = samples.map((endSample) => {
    while ((samples[startIndex + 1]?.timeMs ?? endSample.timeMs) <= endSample.timeMs - windowMs) startIndex++;
    const startSample = samples[startIndex] ?? endSample;
    const cpuTimeMs = endSample.cpuTimeMs - startSample.cpuTimeMs;
    // The job's threads also wait for each other, as in the real call. Only time used by other processes is lost.
    return {
      cpuTimeMs,
      lostMs: Math.min(
        endSample.waitMs - startSample.waitMs,
        endSample.machineCpuMs - startSample.machineCpuMs - cpuTimeMs,
      ),
    };
  });
  const threshold = contentionThresholds.find(({ minLostMs, minSlowdown }) =>
    windows.some(({ cpuTimeMs, lostMs }) => lostMs >= minLostMs && cpuTimeMs + lostMs >= minSlowdown * cpuTimeMs),
  );
  return threshold?.level ?? 'none';
}

/**
 * Under CPU contention a check can reach a timeout that the real call would not reach. A nonzero exit is therefore not
 * served for a starved run or a slowed test (any assertion may depend on timing), or if the output names a timeout.
 */
export function findContentionFailure(
  check: Check,
  contention: ContentionLevel,
  output: CheckOutput | Failure,
): Failure | undefined {
  if (contention === 'none' || 'reason' in output || output.exitCode === 0) return undefined;
  const mentionsTimeout = (file?: string) => file !== undefined && timeoutPattern.test(readFileSync(file, 'latin1'));
  const mayBeTimeout =
    contention === 'starved' ||
    check.class === 'test' ||
    output.exitCode === timeoutExitCode ||
    [output.stdout, output.stderr].some(mentionsTimeout);
  return mayBeTimeout ? { reason: 'starved' } : undefined;
}
