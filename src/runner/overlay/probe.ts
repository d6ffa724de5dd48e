import { readFileSync, realpathSync, statfsSync } from 'node:fs';
import { totalmem } from 'node:os';
import { formatFailure } from '../../engine/failure.ts';
import { createPrivateDirectory } from '../../platform/files.ts';
import { readKernelFile } from '../../platform/machine.ts';
import type { BackendOptions, CheckSpec, ProbeFailure, ProbeFailureCause, RunnerBackend } from '../runner.ts';
import { PreviousReadSets } from '../validation/read-set.ts';
import { type OverlayConfig, OverlayRun } from './run.ts';
import { getRunsDirectory, removeOrphanedRuns, rollBackJournals, withRunsLock } from './run-directories.ts';
import { listLaunchers } from './sandbox.ts';
import type { ResourceLimits } from './tracer/protocol.ts';

const probeRunTimeoutMs = 20_000;
/** The `f_type` that statfs(2) returns for overlayfs. */
const overlayMagic = 0x794c7630;

export interface OverlayOptions extends BackendOptions {
  limits?: Partial<ResourceLimits>;
}

export type RunStarter = RunnerBackend['start'];

/** Recovers from crashed runs, then tests each sandbox launcher with a real run and selects the first that works. */
export async function probeLaunchers(options: OverlayOptions): Promise<RunStarter | ProbeFailure> {
  const runsDir = realpathSync(createPrivateDirectory(getRunsDirectory(options.stateDir)));
  await withRunsLock(runsDir, () => rollBackJournals(runsDir));
  removeOrphanedRuns(runsDir).catch(() => {});
  const memoryBytes = Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY) / 4;
  const limits = { diskBytes: 8 * 2 ** 30, memoryBytes, pathCount: 400_000, ...options.limits };

  const failures: ProbeFailure[] = [];
  for (const launcher of await listLaunchers(options.bubblewrapPaths ?? [])) {
    const config = { launcher, runsDir, limits, previousReadSets: new PreviousReadSets() };
    const failure = await runProbeCommand(config);
    if (!failure) return (spec, signal) => new OverlayRun(spec, signal, config);
    failures.push({ reason: 'unavailable', ...failure, bubblewrap: launcher.bubblewrap });
  }
  // The error of an outdated bubblewrap is less informative than the error of the fallback launcher.
  const failure = failures.findLast(({ detail }) => !detail?.includes('Unknown option')) ?? failures[0];
  return failure ?? { reason: 'unavailable', detail: 'bubblewrap is not installed', cause: 'no-bubblewrap' };
}

/** Runs a command that writes to a layer and prints a variable. Returns `undefined` on success. */
async function runProbeCommand(config: OverlayConfig): Promise<Omit<ProbeFailure, 'reason'> | undefined> {
  const argv = ['/bin/sh', '-c', ': >/tmp/speculate-probe-$TOKEN && printf %s "$TOKEN"'];
  const token = crypto.randomUUID();
  const spec: CheckSpec = {
    check: { kind: 'check', class: 'test', argv, env: {}, cwd: '/', streams: 'merged', sink: 'client', text: '' },
    worktree: '/tmp',
    env: { TOKEN: token },
    umask: 0o22,
    descriptors: { stdout: 'file', stderr: 'file' },
    expectedMs: 0,
  };
  const run = new OverlayRun(spec, AbortSignal.timeout(probeRunTimeoutMs), config);
  run.promote();
  const result = await run.result;
  await run.terminated;
  await using _disposable = 'reason' in result ? undefined : result;
  const output = 'reason' in result ? result : result.output.getFiles(spec.descriptors);
  if ('reason' in output) {
    const detail = output.detail ?? formatFailure(output);
    return { detail, cause: run.failureCause ?? classifyLauncherError(detail, config.runsDir) };
  }
  const stdout = readFileSync(output.stdout, 'utf8');
  if (stdout === token) return undefined;
  return { detail: `the probe command printed "${stdout.split('\n')[0]}"`, cause: 'other' };
}

/** Derives the cause from `message`, an error line that bubblewrap, unshare or mount printed. */
function classifyLauncherError(message: string, runsDir: string): ProbeFailureCause {
  if (!/^(bwrap|unshare|mount):/.test(message)) return 'other';
  if (message.includes('seccomp')) return 'tap';
  if (/overlay|^mount:/.test(message))
    return statfsSync(runsDir).type === overlayMagic ? 'state-on-overlay' : 'overlay';
  return readKernelFile('/proc/sys/kernel/apparmor_restrict_unprivileged_userns') === '1' ? 'apparmor' : 'namespaces';
}
