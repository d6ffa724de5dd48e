import { closeSync, linkSync, openSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import {
  createOverlaySpec,
  createSharedMemoryDirectory,
  describeFiles,
  lookUp,
  requireOverlayHarness,
  requireOverlayRunner,
  requireSystemProgram,
  resetFixture,
  runDirectly,
} from './harness.ts';

const files = { a: 'old', db: 'rows', 'cache/entry': 'old' };

test('a file that is open in another process fails the whole commit', async (context) => {
  const { fixture, runToCompletion, resolvePath } = await requireOverlayHarness(context, files);
  const before = describeFiles(fixture.root);
  const runs = await Promise.all(
    ['echo new >a; echo more >>db', 'echo new >a; rm db'].map((line) => runToCompletion(line)),
  );
  const openFd = openSync(resolvePath('db'), 'r');
  context.onTestFinished(() => closeSync(openFd));
  for (const run of runs)
    expect(await lookUp(run)).toEqual({ reason: 'conflict', detail: 'db is open in another process' });
  expect(describeFiles(fixture.root)).toEqual(before);
});

test('a file that was opened for writing but not written is not replaced', async (context) => {
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context, files);
  const before = statSync(resolvePath('db'));
  expect(await lookUp(await runToCompletion(': >>db'))).toEqual({ exitCode: 0, text: '' });
  expect(statSync(resolvePath('db'))).toMatchObject({ ino: before.ino, ctimeMs: before.ctimeMs });
});

test('a file modified after the run started is neither replaced nor deleted', async (context) => {
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context, files);
  const runs = await Promise.all(['echo new >a', 'echo new >b', 'rm -r cache'].map((line) => runToCompletion(line)));
  const userFiles = ['a', 'b', 'cache/user'].map(resolvePath);
  for (const path of userFiles) writeFileSync(path, 'user');
  for (const run of runs) expect(await lookUp(run)).toMatchObject({ reason: 'stale' });
  expect(userFiles.map((path) => readFileSync(path, 'utf8'))).toEqual(['user', 'user', 'user']);
});

test('a commit never breaks a hard link', async (context) => {
  const { fixture, start, resolvePath } = await requireOverlayHarness(context, files);
  linkSync(resolvePath('a'), resolvePath('sibling'));
  const before = describeFiles(fixture.root);
  for (const line of ['echo new >a', 'ln a third; rm a', 'ln a third; echo new >third; rm a sibling']) {
    expect(await lookUp(start(line)), line).toEqual({ reason: 'conflict', detail: 'a is hard-linked' });
  }
  expect(describeFiles(fixture.root)).toEqual(before);
  expect(await lookUp(start('mkdir d; ln a d/link'))).toEqual({ exitCode: 0, text: '' });
  expect(statSync(resolvePath('d/link'))).toMatchObject({ ino: statSync(resolvePath('sibling')).ino, nlink: 3 });
  expect(await lookUp(start('ln a third; rm -r a d sibling; cat third'))).toEqual({ exitCode: 0, text: 'old' });
});

test('a write set is committed only once', async (context) => {
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context, files);
  const run = await runToCompletion('echo more >>a');
  expect(await Promise.all([run.commit(), run.commit()])).toEqual([undefined, { reason: 'interrupted' }]);
  expect(readFileSync(resolvePath('a'), 'utf8')).toBe('oldmore\n');
});

test('only the first of two concurrent commits to one file succeeds', async (context) => {
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context, files);
  const runs = await Promise.all([runToCompletion('echo one >>a'), runToCompletion('echo two >>a')]);
  const failures = await Promise.all(runs.map((run) => run.commit()));
  expect(failures).toEqual([undefined, { reason: 'stale', detail: 'a' }]);
  expect(readFileSync(resolvePath('a'), 'utf8')).toBe('oldone\n');
});

test('a commit across file systems preserves links, modes and mtimes', async (context) => {
  await requireOverlayRunner(context);
  const { fixture, runToCompletion, resolvePath } = await requireOverlayHarness(context, files, {
    stateDir: createSharedMemoryDirectory(context),
  });
  const line = 'echo new >a; ln a b; ln -s a c; rm -r cache; mkdir -m 750 d; touch -d @5.123456789 d/e ~/f';
  await runDirectly(fixture, createOverlaySpec(fixture, line));
  const expected = describeFiles(fixture.root);
  await resetFixture(fixture, files);
  expect(await lookUp(await runToCompletion(line))).toEqual({ exitCode: 0, text: '' });
  expect(describeFiles(fixture.root)).toEqual(expected);
  expect(statSync(resolvePath('d/e'), { bigint: true }).mtimeNs).toBe(5_123_456_789n);
});

test('make rebuilds a target whose prerequisite was committed after the last build', async (context) => {
  const make = requireSystemProgram(context, 'make');
  const { fixture, runToCompletion, resolvePath } = await requireOverlayHarness(context, {
    Makefile: 'product: bundle\n\tcp bundle product\n',
    bundle: 'old',
  });
  const run = await runToCompletion('echo new >bundle');
  await runDirectly(fixture, createOverlaySpec(fixture, [make]));
  expect(await lookUp(run)).toEqual({ exitCode: 0, text: '' });
  await runDirectly(fixture, createOverlaySpec(fixture, [make]));
  expect(readFileSync(resolvePath('product'), 'utf8')).toBe('new\n');
});

test('a commit preserves the order of mtimes and explicitly set mtimes', async (context) => {
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context);
  const createTouchScript = (path: string, olderPath: string) =>
    `until touch ${path} && [ ${path} -nt ${olderPath} ]; do :; done`;
  const run = await runToCompletion(
    `touch c; ${createTouchScript('a', 'c')}; ${createTouchScript('b', 'a')}; touch -r a sibling; touch -d @4000000000 far`,
  );
  expect(await lookUp(run)).toEqual({ exitCode: 0, text: '' });
  const readMtime = (name: string) => statSync(resolvePath(name), { bigint: true }).mtimeNs;
  expect(readMtime('c')).toBeLessThan(readMtime('a'));
  expect(readMtime('a')).toBeLessThan(readMtime('b'));
  expect(['sibling', 'far'].map(readMtime)).toEqual([readMtime('a'), 4n * 10n ** 18n]);
});

test.for([
  ['out/a.o', 'out/.ninja_log'],
  ['.mypy_cache/a.data.json', '.mypy_cache/a.meta.json'],
  ['Cargo.lock', 'out/fingerprint'],
] as const)('%s keeps the mtime that %s records', async ([file, record], context) => {
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context);
  await lookUp(
    await runToCompletion(`mkdir out .mypy_cache; touch ${file}; stat -c %.9Y ${file} | tr -d . >${record}`),
  );
  expect(`${statSync(resolvePath(file), { bigint: true }).mtimeNs}\n`).toBe(readFileSync(resolvePath(record), 'utf8'));
});

test('a conflict in an untracked cache drops only that write', async (context) => {
  const name = '../tmp/node-compile-cache/entry';
  const { runToCompletion, resolvePath } = await requireOverlayHarness(context, { [name]: 'old' });
  const run = await runToCompletion(`echo new >${name}`);
  writeFileSync(resolvePath(name), 'user');
  expect(await lookUp(run)).toEqual({ exitCode: 0, text: '' });
  expect(readFileSync(resolvePath(name), 'utf8')).toBe('user');
});
