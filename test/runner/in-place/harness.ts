import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Check } from '../../../src/engine/operation.ts';
import { CheckJob } from '../../../src/runner/check-job.ts';
import { ConcurrencyLimit } from '../../../src/runner/concurrency-limit.ts';
import { InPlaceBackend } from '../../../src/runner/in-place/backend.ts';
import type { CheckSpec } from '../../../src/runner/runner.ts';
import { createTempDirectory, type Scope } from '../../harness/files.ts';

export const fileDescriptors = { stdout: 'file', stderr: 'file' } as const;
export const pipeDescriptors = { stdout: 'pipe', stderr: 'pipe' } as const;

export type SpecOverrides = Partial<Omit<CheckSpec, 'check'>> & { check?: Partial<Check> };

export function createInPlaceSpec(worktree: string, argv: readonly string[], overrides: SpecOverrides = {}): CheckSpec {
  const check = {
    kind: 'check',
    class: 'test',
    argv,
    env: {},
    cwd: worktree,
    streams: 'merged',
    sink: 'client',
  } as const;
  return {
    worktree,
    umask: 0o022,
    descriptors: fileDescriptors,
    expectedMs: 60_000,
    ...overrides,
    env: { PATH: process.env.PATH ?? '', ...overrides.env },
    check: { ...check, text: argv.join(' '), ...overrides.check },
  };
}

/**
 * Creates a worktree and a back end. `$SIGNALS` is a directory outside the worktree. In a script, `pause` writes its
 * pid to `$SIGNALS/paused` and waits for `resume()`.
 */
export function createInPlaceHarness(scope: Scope, contents: Record<string, string> = {}) {
  const [worktree, stateDir, signals] = [
    createTempDirectory(scope, contents),
    createTempDirectory(scope),
    createTempDirectory(scope),
  ];
  const backend = new InPlaceBackend({ stateDir });
  const pause = 'pause() { echo $$ > "$SIGNALS/paused"; until [ -e "$SIGNALS/go" ]; do sleep 0.01; done; }';
  function start(command: string | readonly string[], overrides: SpecOverrides = {}): CheckJob {
    const argv = typeof command === 'string' ? ['sh', '-c', `${pause}\n${command}`] : command;
    const spec = createInPlaceSpec(worktree, argv, {
      ...overrides,
      env: { HOME: signals, SIGNALS: signals, ...overrides.env },
    });
    const job = new CheckJob((signal) => backend.start(spec, signal));
    scope.onTestFinished(() => job.discard());
    return job;
  }
  const signal = (name: string) => (existsSync(join(signals, name)) ? readFileSync(join(signals, name), 'utf8') : '');
  return { worktree, stateDir, signals, start, signal, resume: () => writeFileSync(join(signals, 'go'), '') };
}

/** Starts `spec` as a new host would: with a new back end, under the concurrency limit of an idle machine. */
export function startLimitedJob(stateDir: string, spec: CheckSpec): CheckJob {
  const readLoad = async () => ({ cpus: 2, loadPerCpu: 0, freeBytes: 2 ** 32 });
  const limit = new ConcurrencyLimit({ stateDir, readLoad });
  return new CheckJob((signal) => limit.startRun(new InPlaceBackend({ stateDir }), spec, signal));
}

/** Promotes and commits `job` as a lookup does, and returns the output or the failure. */
export async function lookUp(job: CheckJob, descriptors: CheckSpec['descriptors'] = fileDescriptors) {
  job.promote();
  const outcome = await job.done;
  const result = 'failure' in outcome ? outcome.failure : ((await job.commit()) ?? job.getOutput(descriptors));
  if ('reason' in result) return result;
  const readOutput = (file?: string) => file && readFileSync(file, 'utf8');
  return { exitCode: result.exitCode, stdout: readOutput(result.stdout), stderr: readOutput(result.stderr) };
}

/** A zombie counts as exited, because some containers never reap zombies. */
export function isRunning(pid: number | string): boolean {
  try {
    process.kill(Number(pid), 0);
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${Number(pid)}/stat`, 'utf8'));
  } catch {
    return false;
  }
}
