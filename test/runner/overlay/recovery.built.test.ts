import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { readFileSystemTime } from '../../../src/platform/files.ts';
import {
  applyStep,
  getJournalPath,
  type JournalStep,
  readSignature,
  rollBack,
  writeJournal,
} from '../../../src/runner/overlay/journal.ts';
import { createTempDirectory } from '../../harness/files.ts';
import {
  createOverlayFixture,
  createOverlaySpec,
  createSharedMemoryDirectory,
  describeFiles,
  findProcesses,
  lookUp,
  requireOverlayHarness,
  requireOverlayRunner,
  runDirectly,
} from './harness.ts';
import { runRecovery, startHost } from './host-process.ts';

const files = { old: 'old', gone: 'gone', 'd/a': 'a' };
const script = 'echo new >old; rm gone; mkdir made; echo x >made/x; chmod 700 d';

async function killAtEveryStep(context: TestContext, stateDir: string, stride: number) {
  await requireOverlayRunner(context);
  const [fixture, reference] = [createOverlayFixture(context, files), createOverlayFixture(context, files)];
  await runDirectly(reference, createOverlaySpec(reference, script));
  const [before, after] = [describeFiles(fixture.root), describeFiles(reference.root)];
  let killCount = 0;
  for (; ; killCount++) {
    const { calls } = await startHost(context, stateDir);
    await calls.start('build', createOverlaySpec(fixture, script));
    if (await calls.lookUp('build', killCount * stride).catch(() => undefined)) break;
    await runRecovery(stateDir);
    // A commit that was killed during its cleanup is complete.
    if (describeFiles(fixture.root)['my worktree/made']) break;
    expect(describeFiles(fixture.root)).toEqual(before);
  }
  expect(describeFiles(fixture.root)).toEqual(after);
  await expect.poll(() => readdirSync(join(stateDir, 'shadow'))).toEqual([]);
  return killCount;
}

test('a commit that is killed at any point is rolled back', async (context) => {
  expect(await killAtEveryStep(context, createTempDirectory(context), 1)).toBeGreaterThan(5);
});

test('a killed commit across file systems is rolled back with its staging directories', async (context) => {
  await requireOverlayRunner(context);
  expect(await killAtEveryStep(context, createSharedMemoryDirectory(context), 7)).toBeGreaterThan(1);
});

test('a rollback reverts only paths that are unchanged since the commit', async (context) => {
  await requireOverlayRunner(context);
  const worktree = createTempDirectory(context, { kept: 'old', undone: 'old', unreached: 'old', deleted: 'old' });
  const runDir = createTempDirectory(context, {
    kept: 'built',
    undone: 'built',
    unreached: 'built',
    'made/x': 'built',
  });
  const steps = ['kept', 'undone', 'deleted', 'made', 'unreached'].map((name): JournalStep => {
    const [path, spare] = [join(worktree, name), join(runDir, name)];
    return { kind: 'move', path, spare, incoming: readSignature(spare), outgoing: readSignature(path) };
  });
  writeJournal(runDir, { staging: [], steps, sealedAt: `${await readFileSystemTime(runDir)}` });
  for (const step of steps.slice(0, -1)) applyStep(step);
  for (const name of ['kept', 'deleted', 'made/x']) writeFileSync(join(worktree, name), "the user's");
  await rollBack(runDir);
  const texts = ['kept', 'deleted', 'made/x', 'undone', 'unreached'].map((name) =>
    readFileSync(join(worktree, name), 'utf8'),
  );
  expect(texts).toEqual(["the user's", "the user's", "the user's", 'old', 'old']);
});

test('killing a host removes its processes and run directories, and not those of another host', async (context) => {
  const stateDir = createTempDirectory(context);
  const { fixture, runToCompletion } = await requireOverlayHarness(context, {}, { stateDir });
  const survivingJob = await runToCompletion('echo kept');
  const { calls, kill } = await startHost(context, stateDir);
  const seconds = `600.${process.pid}3`;
  await calls.start(
    'test',
    createOverlaySpec(fixture, `mkdir locked; touch locked/f; chmod 0 locked; setsid sleep ${seconds}`),
  );
  await expect.poll(() => findProcesses(`sleep\0${seconds}`)).not.toEqual([]);
  await kill();
  await expect.poll(() => findProcesses(seconds)).toEqual([]);
  await expect.poll(() => readdirSync(join(stateDir, 'shadow'))).toHaveLength(1);
  expect(await lookUp(survivingJob)).toEqual({ exitCode: 0, text: 'kept\n' });
  expect(readdirSync(fixture.worktree)).toEqual([]);
});

test('a probe removes a run directory with a truncated journal', async (context) => {
  const stateDir = createTempDirectory(context);
  const orphanDir = join(stateDir, 'shadow/v1-abcdef');
  mkdirSync(join(orphanDir, 'u0'), { recursive: true, mode: 0o700 });
  writeFileSync(getJournalPath(orphanDir), '');
  await requireOverlayRunner(context, { stateDir });
  await expect.poll(() => readdirSync(join(stateDir, 'shadow'))).toEqual([]);
});
