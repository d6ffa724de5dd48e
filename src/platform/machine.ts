import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, freemem, loadavg, totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { listDirectoryNames } from './files.ts';

export interface MachineLoad {
  /** The number of usable CPUs, after cgroup quotas. */
  cpus: number;
  /** The one-minute load average, divided by the machine's CPU count. */
  loadPerCpu: number;
  /** The memory that can be allocated without swapping or exceeding a cgroup limit. */
  freeBytes: number;
}

type CgroupController = 'cpu' | 'memory';

const batteryStateLifetimeMs = 30_000;
let batteryState = { discharging: false, readAt: Number.NEGATIVE_INFINITY };

/** Returns the trimmed content of a file under /proc or /sys, or `undefined` if `path` cannot be read. */
export function readKernelFile(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch {
    return undefined;
  }
}

/** `root` replaces `/` in tests. */
export async function readMachineLoad(root = '/'): Promise<MachineLoad> {
  const freeBytes = process.platform === 'darwin' ? await readMacosFreeBytes() : freemem();
  return {
    cpus: Math.min(availableParallelism(), ...listCgroupDirectories('cpu', root).map(readCpuQuota)),
    loadPerCpu: (loadavg()[0] ?? 0) / Math.max(cpus().length, availableParallelism()),
    freeBytes: Math.min(freeBytes, ...listCgroupDirectories('memory', root).map(readAvailableBytes)),
  };
}

/** Whether the machine is on battery power. The value is cached, and on macOS refreshed asynchronously. */
export function isOnBattery(): boolean {
  if (performance.now() - batteryState.readAt > batteryStateLifetimeMs) {
    batteryState = { ...batteryState, readAt: performance.now() };
    if (process.platform !== 'darwin') batteryState.discharging = isDischarging('/sys/class/power_supply');
    else {
      execFile('/usr/bin/pmset', ['-g', 'batt'], (_error, stdout) => {
        batteryState.discharging = stdout.includes("'Battery Power'");
      });
    }
  }
  return batteryState.discharging;
}

export function isDischarging(powerSupplyDir: string): boolean {
  return listDirectoryNames(powerSupplyDir).some((name) => {
    const readAttribute = (file: string) => readKernelFile(join(powerSupplyDir, name, file));
    // A wireless mouse reports its battery here too.
    return (
      readAttribute('type') === 'Battery' &&
      readAttribute('status') === 'Discharging' &&
      readAttribute('scope') !== 'Device'
    );
  });
}

/** Returns this process's cgroup for `controller`. `legacy` is true in a cgroup v1 hierarchy. */
export function readCgroup(controller: CgroupController, root = '/'): { path: string; legacy: boolean } {
  const groups = readKernelFile(join(root, 'proc/self/cgroup')) ?? '';
  const legacyPath = groups.match(new RegExp(`^\\d+:(?:\\w+,)*${controller}(?:,\\w+)*:(/.*)$`, 'm'))?.[1];
  return { path: legacyPath ?? groups.match(/^0::(\/.*)$/m)?.[1] ?? '/', legacy: legacyPath !== undefined };
}

/** Returns the directories of this process's cgroup and its ancestors, any of which may set a limit. */
function listCgroupDirectories(controller: CgroupController, root: string): string[] {
  const { path, legacy } = readCgroup(controller, root);
  const mount = join(root, 'sys/fs/cgroup', legacy ? controller : '');
  const dirs = [mount];
  for (let group = path; group !== '/'; group = dirname(group)) {
    dirs.push(join(mount, group));
  }
  return dirs;
}

function readCpuQuota(dir: string): number {
  const readAttribute = (file: string) => readKernelFile(join(dir, file));
  const [quota, period] = readAttribute('cpu.max')?.split(' ') ?? [
    readAttribute('cpu.cfs_quota_us'),
    readAttribute('cpu.cfs_period_us'),
  ];
  return Number(quota) > 0 ? Number(quota) / Number(period) : Number.POSITIVE_INFINITY;
}

function readAvailableBytes(dir: string): number {
  const readAttribute = (file: string) => readKernelFile(join(dir, file));
  const limit = Number(readAttribute('memory.max') ?? readAttribute('memory.limit_in_bytes'));
  // The cgroup's total usage includes the page cache, which grows to any limit and is reclaimable.
  const usedBytes = Number(readAttribute('memory.stat')?.match(/^(?:anon|total_rss) (\d+)$/m)?.[1] ?? 0);
  return limit > 0 ? limit - usedBytes : Number.POSITIVE_INFINITY;
}

/** macOS keeps almost no page free, so this uses the kernel's percentage of available memory. */
async function readMacosFreeBytes(): Promise<number> {
  const sysctlOutput = await promisify(execFile)('/usr/sbin/sysctl', ['-n', 'kern.memorystatus_level']).catch(
    () => undefined,
  );
  return (totalmem() * (Number(sysctlOutput?.stdout) || 100)) / 100;
}
