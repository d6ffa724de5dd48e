import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { readKernelFile } from '../../../src/platform/machine.ts';
import { requireTool } from '../../harness/requirements.ts';
import {
  createOverlaySpec,
  findProcesses,
  lookUp,
  type OverlayFixture,
  requireOverlayHarness,
  requireSystemProgram,
  runDirectly,
} from './harness.ts';
import { javascriptProjectFiles, toolScripts } from './projects.ts';

const files = {
  'src/a': 'one',
  'README.md': 'Docs.',
  'other/b': 'two',
  '.gitignore': '.env\n',
  '.env': 'A=1',
  '../home/settings': 'one',
  '../home/shell': '#!/bin/sh\n',
};
const runShell = (fixture: OverlayFixture, line: string) =>
  execFileSync('sh', ['-ec', line], { cwd: fixture.worktree, env: fixture.env });

const pause = `: pause-${process.pid}; kill -STOP $$`;

/** Waits until a run has reached `pause`, and returns a function that resumes the run. */
async function waitUntilPaused(): Promise<() => void> {
  const listStoppedPids = () =>
    findProcesses(pause).filter((pid) => readKernelFile(`/proc/${pid}/stat`)?.includes(') T '));
  await expect.poll(listStoppedPids).toHaveLength(1);
  return () => process.kill(Number(listStoppedPids()[0]), 'SIGCONT');
}

/** Each row: a description, the setup script, the check, the change, and the path in the failure. */
const invalidatingChanges = [
  ['an edit', '', 'cat src/a', 'echo two >src/a', 'src/a'],
  [
    'the same size and mtime',
    'cp -p src/a ../backup',
    'cat src/a',
    'printf two >src/a; touch -r ../backup src/a',
    'src/a',
  ],
  ['an edit that is reverted', 'cp -p src/a ../backup', 'cat src/a', 'echo two >src/a; cp -p ../backup src/a', 'src/a'],
  ['a deletion', '', 'cat src/a', 'rm src/a', 'src/a'],
  ['a mode change', '', 'test -x src/a', 'chmod +x src/a', 'src/a'],
  ['a new file in a listed directory', '', 'echo src/*', 'touch src/new', 'src'],
  ['a path that was absent', '', 'test -e src/deep/new', 'mkdir src/deep', 'src/deep'],
  ['an ignored file', '', 'cat .env', 'echo A=2 >.env', '.env'],
  ['git', 'git init -q', 'git symbolic-ref HEAD', 'git checkout -qb other', '.git/HEAD'],
  ['a file outside the worktree', '', 'cat ~/settings', 'echo two >~/settings', 'settings'],
  ["a link's target", 'ln -s ~/settings link', 'cat link', 'echo two >~/settings', 'settings'],
  ['a redirected symlink', 'ln -s src link', 'ls link/', 'ln -sfn other link', 'link'],
  ['the target of a symlink that the run created', '', 'ln -s src/a link; cat link', 'echo two >src/a', 'src/a'],
  ['a write through a hard link', 'ln src/a ../hardlink', 'cat src/a', 'echo two >../hardlink', 'src/a'],
  ['a replaced directory', '', 'cat src/a', 'mv src backup; cp -a backup src', 'src'],
  ["a script's interpreter", 'echo "#!$HOME/shell" >run; chmod +x run', './run', 'echo exit 1 >>~/shell', 'shell'],
  ['a program earlier on PATH', 'mkdir bin', 'PATH=$PWD/bin:$PATH; cat src/a', 'touch bin/cat', 'bin/cat'],
] as const;

test.concurrent.for(invalidatingChanges)(
  '%s invalidates the run',
  async ([name, setupScript, check, change, path], context) => {
    if (name === 'git') requireSystemProgram(context, name);
    const { fixture, runToCompletion } = await requireOverlayHarness(context, files);
    runShell(fixture, setupScript);
    const run = await runToCompletion(check);
    context.expect(await run.validate()).toBeUndefined();
    runShell(fixture, change);
    context.expect(await lookUp(run)).toEqual({ reason: 'stale', detail: expect.stringContaining(path) });
  },
);

test('an edit outside the read set does not invalidate the run', async (context) => {
  const { fixture, runToCompletion } = await requireOverlayHarness(context, files);
  const run = await runToCompletion('cat src/*; test -e absent; ls . >/dev/null');
  runShell(fixture, 'sed -i s/Docs/More/ README.md; echo three >other/b; touch other/new src/temp; rm src/temp');
  expect(await lookUp(run)).toEqual({ exitCode: 0, text: 'one' });
});

test.for([
  ['before it is read', 'WAIT; cat src/a', 'echo two >src/a'],
  ['after it was read', 'cat src/a; WAIT', 'echo two >src/a'],
])('a file that changes during the run, %s, invalidates the run', async ([, check = '', change = ''], context) => {
  const { fixture, start } = await requireOverlayHarness(context, files);
  const run = start(check.replace('WAIT', () => pause));
  const resume = await waitUntilPaused();
  runShell(fixture, change);
  resume();
  expect(await lookUp(run)).toEqual({ reason: 'stale', detail: 'src/a' });
});

test("an edit to the previous run's read set invalidates a running job at once", async (context) => {
  const { fixture, start } = await requireOverlayHarness(context, files);
  const first = start(`${pause}; cat src/a`);
  (await waitUntilPaused())();
  await first.done;
  const second = start(`${pause}; cat src/a`);
  await waitUntilPaused();
  runShell(fixture, 'echo More >README.md');
  expect(await second.validate()).toBeUndefined();
  runShell(fixture, 'echo two >src/a');
  expect(await second.validate()).toEqual({ reason: 'stale', detail: 'src/a' });
});

test("a new file invalidates a make run whose target depends on the directory's mtime", async (context) => {
  requireSystemProgram(context, 'make');
  const { fixture, runToCompletion } = await requireOverlayHarness(context, {
    ...files,
    Makefile: 'index: other\n\tls other >index\n',
  });
  runShell(fixture, 'make');
  const run = await runToCompletion(['make']);
  runShell(fixture, 'sed -i s/Docs/More/ README.md');
  expect(await run.validate()).toBeUndefined();
  runShell(fixture, 'touch other/new');
  expect(await lookUp(run)).toEqual({ reason: 'stale', detail: 'other' });
});

test('a lock that the run acquired invalidates the run once another process holds the lock', async (context) => {
  const { fixture, runToCompletion } = await requireOverlayHarness(context, { lock: '' });
  const run = await runToCompletion('flock -n lock echo free');
  expect(await run.validate()).toBeUndefined();
  const server = spawn('flock', ['lock', 'sh', '-c', 'echo; cat'], { cwd: fixture.worktree });
  context.onTestFinished(() => void server.stdin.end());
  await once(server.stdout, 'data');
  expect(await lookUp(run)).toEqual({ reason: 'stale', detail: 'lock' });
});

test("lint, type-check and test runs stay valid after each other's commits", async (context) => {
  requireTool(context, 'eslint', toolScripts.eslint);
  const { fixture, runToCompletion, resolvePath } = await requireOverlayHarness(context, javascriptProjectFiles);
  const checks = ['lint', 'typecheck', 'test'].map((script) => ['npm', 'run', script]);
  // A check is predicted only after it has run directly.
  await Promise.all(checks.map((argv) => runDirectly(fixture, createOverlaySpec(fixture, argv))));
  runShell(fixture, "echo 'export const two = 2;' | tee -a src/sum.js >>src/one.ts");
  const runs = await Promise.all(checks.map((argv) => runToCompletion(argv)));
  for (const run of runs) expect(await lookUp(run)).toMatchObject({ exitCode: 0 });
  expect(readFileSync(resolvePath('out/one.js'), 'utf8')).toContain('two');
});

test('a commit invalidates another run that read a committed file', async (context) => {
  const { runToCompletion } = await requireOverlayHarness(context, { out: 'old' });
  const [build, reader] = await Promise.all([runToCompletion('echo new >out'), runToCompletion('cat out')]);
  expect(await lookUp(build)).toMatchObject({ exitCode: 0 });
  expect(await lookUp(reader)).toEqual({ reason: 'stale', detail: 'out' });
});

test('the slowdown of a run without file access approaches 1', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const run = start(pause);
  await waitUntilPaused();
  expect(run.getSlowdown()).toBeGreaterThan(1);
  await expect.poll(() => run.getSlowdown()).toBeLessThan(1.15);
});
