import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import {
  closeSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
} from 'node:fs';
import { dirname, join, relative } from 'node:path';
import type { TestContext } from 'vitest';
import { findBubblewrapPaths } from '../../../src/clients/codex/binary.ts';
import { type Failure, formatFailure } from '../../../src/engine/failure.ts';
import { listDescendantPaths, removeDirectory } from '../../../src/platform/files.ts';
import { readKernelFile } from '../../../src/platform/machine.ts';
import { CheckJob } from '../../../src/runner/check-job.ts';
import { OverlayBackend } from '../../../src/runner/overlay/backend.ts';
import type { OverlayOptions } from '../../../src/runner/overlay/probe.ts';
import type { CheckSpec, RunnerBackend } from '../../../src/runner/runner.ts';
import { createTempDirectory, type Scope, writeFiles } from '../../harness/files.ts';
import { requireTool } from '../../harness/requirements.ts';
import { findToolPath } from '../../harness/tools.ts';

export const codexPath = findToolPath('@openai/codex/bin/codex.js');
export const bubblewrapPaths = findBubblewrapPaths(codexPath);

/** A worktree with a private home directory and temporary directory. */
export interface OverlayFixture {
  root: string;
  worktree: string;
  home: string;
  env: Record<string, string>;
}

export function createOverlayFixture(scope: Scope, files: Record<string, string> = {}): OverlayFixture {
  return populateFixture(createTempDirectory(scope), files);
}

/** Recreates a fixture at the same path with `files`. */
export async function resetFixture({ root }: OverlayFixture, files: Record<string, string>): Promise<void> {
  await removeDirectory(root);
  mkdirSync(root);
  populateFixture(root, files);
}

function populateFixture(root: string, files: Record<string, string>): OverlayFixture {
  const [worktree, home, temp] = [join(root, 'my worktree'), join(root, 'home'), join(root, 'tmp')];
  for (const dir of [worktree, home, temp]) mkdirSync(dir);
  writeFiles(worktree, files);
  const PATH = `${dirname(process.execPath)}:/usr/local/bin:/usr/bin:/bin`;
  return { root, worktree, home, env: { PATH, HOME: home, TMPDIR: temp, NO_COLOR: '1' } };
}

/** A string `command` is a script for `sh`. */
export function createOverlaySpec(
  fixture: OverlayFixture,
  command: string | string[],
  overrides: Partial<CheckSpec> = {},
): CheckSpec {
  const argv = typeof command === 'string' ? ['sh', '-c', command] : command;
  return {
    check: {
      kind: 'check',
      class: 'test',
      argv,
      env: {},
      cwd: fixture.worktree,
      streams: 'merged',
      sink: 'client',
      text: '',
    },
    worktree: fixture.worktree,
    env: fixture.env,
    umask: 0o22,
    descriptors: { stdout: 'file', stderr: 'file' },
    expectedMs: 1000,
    ...overrides,
  };
}

export interface CheckRunner {
  start(spec: CheckSpec): CheckJob;
}

/** Starts `spec` at low priority, and discards the job when `scope` ends. */
export function startJob(scope: Scope, backend: RunnerBackend, spec: CheckSpec): CheckJob {
  const job = new CheckJob((signal) => backend.start(spec, signal));
  scope.onTestFinished(() => job.discard());
  return job;
}

export async function openBackend(
  scope: Scope,
  options: Partial<OverlayOptions> = {},
): Promise<RunnerBackend | Failure> {
  const stateDir = options.stateDir ?? createTempDirectory(scope);
  const backend = new OverlayBackend({ stateDir, bubblewrapPaths, ...options });
  return (await backend.probe()) ?? backend;
}

/** Returns a runner that promotes every job at once, because CPU contention on a busy machine would fail the job. */
export async function openRunner(scope: Scope, options?: Partial<OverlayOptions>): Promise<CheckRunner | Failure> {
  const backend = await openBackend(scope, options);
  if ('reason' in backend) return backend;
  return {
    start(spec) {
      const job = startJob(scope, backend, spec);
      job.promote();
      return job;
    },
  };
}

export async function requireOverlayRunner(
  context: TestContext,
  options?: Partial<OverlayOptions>,
): Promise<CheckRunner> {
  if (process.platform !== 'linux') context.skip('needs Linux');
  const runner = await openRunner(context, options);
  return 'reason' in runner
    ? requireTool<CheckRunner>(context, `isolated runs: ${formatFailure(runner)}`, undefined)
    : runner;
}

/** Skips unless isolation works for a Speculate process that cannot use the bubblewrap of the tests' Codex. */
export async function requireSystemIsolation(context: TestContext): Promise<void> {
  await requireOverlayRunner(context, { bubblewrapPaths: findBubblewrapPaths() });
}

export type ServedOutput = { exitCode: number; text: string };

/** Commits `job` as a lookup does, and returns the output or the failure. */
export async function lookUp(job: CheckJob): Promise<ServedOutput | Failure> {
  await job.done;
  const output = (await job.commit()) ?? job.getOutput({ stdout: 'file', stderr: 'file' });
  return 'reason' in output ? output : { exitCode: output.exitCode, text: readFileSync(output.stdout, 'utf8') };
}

/** Runs a check as the agent's shell would, without isolation. */
export async function runDirectly(fixture: OverlayFixture, { check, env }: CheckSpec): Promise<ServedOutput> {
  const file = join(fixture.root, `output-${crypto.randomUUID()}`);
  const output = openSync(file, 'a');
  const [program = '', ...args] = check.argv;
  const child = spawn(program, args, {
    cwd: check.cwd,
    env,
    stdio: ['ignore', output, output],
  });
  closeSync(output);
  const [exitCode] = await once(child, 'exit');
  const text = readFileSync(file, 'utf8');
  rmSync(file);
  return { exitCode, text };
}

/** Describes the mode, content and links of every entry below `dir`, without content for `volatilePaths`. */
export function describeFiles(dir: string, volatilePaths?: RegExp): Record<string, string> {
  const firstNameByInode = new Map<number, string>();
  const describeEntry = (name: string) => {
    const path = join(dir, name);
    const stats = lstatSync(path);
    const mode = stats.mode.toString(8);
    if (stats.isSymbolicLink()) return `link to ${readlinkSync(path)}`;
    if (!stats.isFile() || volatilePaths?.test(name)) return mode;
    if (!firstNameByInode.has(stats.ino)) firstNameByInode.set(stats.ino, name);
    const bytes = readFileSync(path);
    const content = bytes.length > 200 ? createHash('sha1').update(bytes).digest('hex') : bytes.toString('latin1');
    return `${mode} ${firstNameByInode.get(stats.ino)} ${content}`;
  };
  const names = [...listDescendantPaths(dir)].map((path) => relative(dir, path)).sort();
  return Object.fromEntries(names.map((name) => [name, describeEntry(name)]));
}

/** Returns the path of a program on the fixture's PATH, which any user can execute, or skips the test. */
export function requireSystemProgram(context: TestContext, name: string): string {
  return requireTool(context, name, [`/usr/local/bin/${name}`, `/usr/bin/${name}`].find(existsSync));
}

/** Creates a fixture and a runner for it, or skips the test. */
export async function requireOverlayHarness(
  context: TestContext,
  files?: Record<string, string>,
  options?: Partial<OverlayOptions>,
) {
  const fixture = createOverlayFixture(context, files);
  const runner = await requireOverlayRunner(context, options);
  const start = (command: string | string[], overrides?: Partial<CheckSpec>) =>
    runner.start(createOverlaySpec(fixture, command, overrides));
  /** Starts a job and waits for its result. Throws if the job fails. */
  const runToCompletion = async (...args: Parameters<typeof start>) => {
    const job = start(...args);
    const outcome = await job.done;
    if ('failure' in outcome) throw new Error(formatFailure(outcome.failure));
    return job;
  };
  return { fixture, start, runToCompletion, resolvePath: (name: string) => join(fixture.worktree, name) };
}

/** Creates a directory that is hidden from a run and is on another file system than the temporary directory. */
export function createSharedMemoryDirectory(scope: Scope): string {
  const dir = mkdtempSync('/dev/shm/spec-');
  scope.onTestFinished(() => removeDirectory(dir));
  return dir;
}

/** Lists the pids of the processes whose command line contains `text`. */
export function findProcesses(text: string): string[] {
  return readdirSync('/proc').filter((pid) => readKernelFile(`/proc/${pid}/cmdline`)?.includes(text));
}
