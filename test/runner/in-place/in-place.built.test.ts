import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { describe, expect, type TestContext, test } from 'vitest';
import type { Launch } from '../../../src/runner/runner.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { readFiles } from '../../harness/fixture.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { findToolPath } from '../../harness/tools.ts';
import {
  createInPlaceHarness,
  createInPlaceSpec,
  isRunning,
  lookUp,
  pipeDescriptors,
  startLimitedJob,
} from './harness.ts';

describe('an in-place job', () => {
  test("receives exactly the shell's working directory, environment and umask", async (context) => {
    const { start, worktree, signals } = createInPlaceHarness(context, { 'a b/x': '' });
    const printScript = 'console.log(JSON.stringify([process.cwd(), process.umask(), process.env])); process.exit(3)';
    const [cwd, env] = [join(worktree, 'a b'), { BIG: 'é\n'.repeat(40_000), 'odd-name': '$(x)' }];
    const result = await lookUp(start([process.execPath, '-e', printScript], { umask: 0o027, env, check: { cwd } }));
    expect(result).toMatchObject({ exitCode: 3 });
    const { __CF_USER_TEXT_ENCODING, ...actualEnv } = JSON.parse(('stdout' in result && result.stdout) || '')[2];
    expect(actualEnv).toEqual({ ...env, PATH: process.env.PATH, HOME: signals, SIGNALS: signals });
    expect(result).toMatchObject({ stdout: expect.stringContaining(`["${cwd}",${0o027},`) });
  });

  test('writes split streams to separate pipes and has an empty stdin', async (context) => {
    const script = 'cat; [ -p /dev/stdout ] && echo out; echo err >&2';
    const run = createInPlaceHarness(context).start(script, {
      descriptors: pipeDescriptors,
      check: { streams: 'split' },
    });
    expect(await lookUp(run, pipeDescriptors)).toEqual({ exitCode: 0, stdout: 'out\n', stderr: 'err\n' });
  });

  test('keeps the environment off the disk and off command lines', async (context) => {
    const { start, signal, stateDir } = createInPlaceHarness(context);
    start('pause', { env: { TOKEN: 'hunter2-hunter2' } });
    await expect.poll(() => signal('paused')).not.toBe('');
    expect(JSON.stringify(readFiles(stateDir))).not.toContain('hunter2');
    const { stdout } = await execa(requireProgram(context, 'ps'), ['-A', '-ww', '-o', 'args=']);
    expect(stdout).toContain(stateDir);
    expect(stdout).not.toContain('hunter2-hunter2');
  });

  test.for([
    [
      'a missing program',
      ['./no-such-program'],
      { reason: 'error', detail: 'the command could not be started: ENOENT' },
    ],
    ['termination by a signal', 'kill -9 $$', { reason: 'error', detail: 'the command was terminated by SIGKILL' }],
    [
      'unbounded output',
      'while :; do head -c 4000000 /dev/zero; sleep 0.01; done',
      { reason: 'limit', detail: 'output exceeds 33554432 bytes' },
    ],
  ] as const)('fails after %s', async ([, command, failure], context) => {
    expect(await lookUp(createInPlaceHarness(context).start(command))).toEqual(failure);
  });

  test('fails if a child process outlives the command, and stops that process', async (context) => {
    const { start, signal } = createInPlaceHarness(context);
    expect(await lookUp(start('sleep 100 & echo $! > "$SIGNALS/pid"'))).toMatchObject({ reason: 'tainted' });
    expect(isRunning(signal('pid'))).toBe(false);
  });
});

describe('discarding an in-place job', () => {
  test("runs the command's signal handler and deletes the job directory", async (context) => {
    const { start, signal, stateDir } = createInPlaceHarness(context);
    const run = start(`trap 'echo cleanup > "$SIGNALS/end"; exit' INT TERM; pause`);
    await expect.poll(() => signal('paused')).not.toBe('');
    await run.discard();
    expect([signal('end'), isRunning(signal('paused'))]).toEqual(['cleanup\n', false]);
    expect(readdirSync(join(stateDir, 'in-place'))).toEqual([]);
    expect(await run.commit()).toEqual({ reason: 'interrupted' });
  });

  test('kills a child in a new session that ignores signals', async (context) => {
    const { start, signal } = createInPlaceHarness(context);
    const child = `trap '' INT TERM; echo $$ > "$SIGNALS/child"; exec sleep 100`;
    const parent = `child_process.spawn('sh', ['-c', ${JSON.stringify(child)}], { detached: true })`;
    const run = start([process.execPath, '-e', parent]);
    await expect.poll(() => signal('child')).not.toBe('');
    await run.discard();
    expect(isRunning(signal('child'))).toBe(false);
  });

  test('prevents the command from starting if the discard is immediate', async (context) => {
    const { start, signal } = createInPlaceHarness(context);
    await start('echo > "$SIGNALS/ran"').discard();
    expect(await lookUp(start('true'))).toMatchObject({ exitCode: 0 });
    expect(signal('ran')).toBe('');
  });

  test('delays the next job until the command has exited', async (context) => {
    const { start, signal } = createInPlaceHarness(context);
    const first = start(`trap 'sleep 0.3; echo gone > "$SIGNALS/end"; exit' INT; pause`);
    await expect.poll(() => signal('paused')).not.toBe('');
    void first.discard();
    expect(await lookUp(start('cat "$SIGNALS/end"'))).toMatchObject({ stdout: 'gone\n' });
  });

  test('stops the command when the supervisor is killed', async (context) => {
    const { start, signal } = createInPlaceHarness(context);
    const run = start('echo $PPID > "$SIGNALS/parent"; sleep 0.2; pause');
    await expect.poll(() => signal('paused')).not.toBe('');
    process.kill(Number(signal('parent')), 'SIGKILL');
    expect(await lookUp(run)).toEqual({ reason: 'error', detail: 'the supervisor exited unexpectedly' });
    expect(isRunning(signal('paused'))).toBe(false);
  });

  test('stops the command and releases its slot and directory when the host is killed', async (context) => {
    const { worktree, stateDir, signals, signal } = createInPlaceHarness(context);
    const args = [
      join(import.meta.dirname, 'in-place-host.ts'),
      stateDir,
      worktree,
      `echo $$ > ${signals}/pid; sleep 100`,
    ];
    const host = execa(process.execPath, args, { reject: false });
    context.onTestFinished(() => void host.kill('SIGKILL'));
    await expect.poll(() => signal('pid')).not.toBe('');
    const start = () => startLimitedJob(stateDir, createInPlaceSpec(worktree, ['true']));
    expect(await lookUp(start())).toEqual({ reason: 'busy', detail: 'another job is running in this worktree' });

    host.kill('SIGKILL');
    await host;
    await expect.poll(() => isRunning(signal('pid'))).toBe(false);
    const run = start();
    expect(await lookUp(run)).toMatchObject({ exitCode: 0 });
    await run.discard();
    expect(['in-place', 'slots'].flatMap((name) => readdirSync(join(stateDir, name)))).toEqual([]);
  });
});

test.runIf(process.platform === 'linux')('runs at low priority until it is promoted', async (context) => {
  const { start, signal } = createInPlaceHarness(context);
  const run = start('pause');
  await expect.poll(() => signal('paused')).not.toBe('');
  const readProcFile = (file: string) => readFileSync(`/proc/${Number(signal('paused'))}/${file}`, 'utf8');
  const readNiceValues = () =>
    [readProcFile('stat').split(' ')[18], readProcFile('autogroup').trim().split(' ')[2]].map(Number);
  await expect.poll(() => Math.max(...readNiceValues())).toBeGreaterThanOrEqual(5);
  run.promote();
  await expect.poll(readNiceValues).not.toContain(19);
});

describe("inside a client's sandbox", () => {
  async function requireBubblewrap(context: TestContext): Promise<string[]> {
    const argv = [
      requireProgram(context, 'bwrap'),
      ...'--ro-bind / / --dev /dev --unshare-all --proc /proc'.split(' '),
    ];
    requireTool(
      context,
      'user namespaces',
      !(await execa(argv[0] ?? '', [...argv.slice(1), 'true'], { reject: false })).failed,
    );
    return [...argv, '--die-with-parent'];
  }

  test("runs through `launch` on a read-only file system, with the launcher's proxy credentials", async (context) => {
    const [program = '', ...flags] = await requireBubblewrap(context);
    const launch: Launch = (argv, cancelSignal) =>
      execa(program, [...flags, ...argv], { cancelSignal, env: { HTTP_PROXY: 'fresh', LAUNCHER_VAR: 'launcher' } });
    const { start, worktree } = createInPlaceHarness(context);
    const script = 'echo "$HTTP_PROXY $SHELL_VAR $LAUNCHER_VAR."; touch x 2>/dev/null || exit 7';
    const run = start(script, {
      launch,
      launchVariables: /proxy/i,
      env: { HTTP_PROXY: 'expired', SHELL_VAR: 'shell' },
    });
    expect(await lookUp(run)).toEqual({ exitCode: 7, stdout: 'fresh shell .\n' });
    expect(readdirSync(worktree)).toEqual([]);
  });

  test('fails if `launch` rejects', async (context) => {
    const { start, signal } = createInPlaceHarness(context);
    const launch = () => Promise.reject(new Error('The sandbox is disabled'));
    expect(await lookUp(start('echo > "$SIGNALS/ran"', { launch }))).toMatchObject({ reason: 'error' });
    expect(signal('ran')).toBe('');
  });

  test("excludes the launcher's output, variables and placeholder files from the result", async (context) => {
    const { start, worktree } = createInPlaceHarness(context);
    const launcher = [
      '/bin/sh',
      '-c',
      'echo noise >&2; [ -z "$SHELL_VAR" ] && mkdir .codex && "$@"; rmdir .codex',
      'sh',
    ];
    const sandbox = {
      launcher,
      env: { PATH: process.env.PATH ?? '', LAUNCHER_VAR: '1' },
      excludedPaths: [join(worktree, '.codex')],
    };
    const run = start('echo "$SHELL_VAR $LAUNCHER_VAR."', { sandbox, env: { SHELL_VAR: 'shell' } });
    expect(await lookUp(run)).toEqual({ exitCode: 0, stdout: 'shell .\n' });
  });

  test("runs in Codex's sandbox and stops on SIGINT", async (context) => {
    await requireBubblewrap(context);
    const codex = requireTool(context, 'Codex', findToolPath('.bin/codex'));
    const { start, worktree, signal, signals } = createInPlaceHarness(context, { 'a.txt': 'one\n' });
    const home = createTempDirectory(context);
    const sandbox = {
      launcher: [codex, 'sandbox', '-P', ':workspace', '--'],
      env: { PATH: process.env.PATH ?? '', HOME: home, CODEX_HOME: home, TMPDIR: signals },
      excludedPaths: ['.agents', '.aws', '.codex', '.git'].map((name) => join(worktree, name)),
    };
    const script = 'cat a.txt; grep -c "^NoNewPrivs:.1" /proc/self/status';
    expect(await lookUp(start(script, { sandbox }))).toEqual({ exitCode: 0, stdout: 'one\n1\n' });
    const run = start(`trap 'echo cleanup > "$SIGNALS/end"; exit' INT; pause`, { sandbox });
    await expect.poll(() => signal('paused')).not.toBe('');
    await run.discard();
    expect(signal('end')).toBe('cleanup\n');
  });
});
