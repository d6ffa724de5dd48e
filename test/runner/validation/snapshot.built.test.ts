import { execFileSync } from 'node:child_process';
import { chmodSync, mkdirSync, renameSync, rmSync, statSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test, vi } from 'vitest';
import { createSnapshot, type SnapshotOptions } from '../../../src/runner/validation/snapshot.ts';
import { createTempDirectory, writeFiles } from '../../harness/files.ts';
import { requireProgram } from '../../harness/requirements.ts';

function createFixture(context: TestContext) {
  const root = createTempDirectory(context, {
    'worktree/src/a.js': 'one',
    'worktree/node_modules/dep/index.js': '',
    'worktree/.git/HEAD': '',
    'worktree/.git/objects/ab/cd': '',
    'v1/lib/b.js': '',
    'v2/lib/b.js': '',
    'other/file': '',
    'other/unrelated': '',
  });
  const resolvePath = (path: string) => join(root, path);
  symlinkSync('v1', resolvePath('current'));
  symlinkSync('../current/lib', resolvePath('worktree/lib'));
  symlinkSync(resolvePath('other/file'), resolvePath('worktree/file'));
  symlinkSync(resolvePath('worktree'), resolvePath('v1/lib/loop'));
  const clockDir = createTempDirectory(context);
  const takeSnapshot = (options?: Partial<SnapshotOptions>) =>
    createSnapshot({ worktree: resolvePath('worktree'), clockDir, ...options });
  return { resolvePath, takeSnapshot, write: (path: string, text = 'two') => writeFiles(root, { [path]: text }) };
}

const changes: Record<string, (fixture: ReturnType<typeof createFixture>) => void> = {
  'a rewrite of the same size and mtime': ({ resolvePath, write }) => {
    const { atime, mtime } = statSync(resolvePath('worktree/src/a.js'));
    write('worktree/src/a.js');
    utimesSync(resolvePath('worktree/src/a.js'), atime, mtime);
  },
  'an edit that was reverted': ({ write }) => {
    write('worktree/src/a.js');
    write('worktree/src/a.js', 'one');
  },
  'a transient file': ({ resolvePath, write }) => {
    write('worktree/src/b.js');
    rmSync(resolvePath('worktree/src/b.js'));
  },
  'a deletion': ({ resolvePath }) => rmSync(resolvePath('worktree/src/a.js')),
  'a change of mode': ({ resolvePath }) => chmodSync(resolvePath('worktree/src/a.js'), 0o600),
  'an ignored file': ({ write }) => write('worktree/node_modules/dep/index.js'),
  'a checkout': ({ write }) => write('worktree/.git/HEAD'),
  'a deletion in the git directory': ({ resolvePath }) => rmSync(resolvePath('worktree/.git/HEAD')),
  'a symlinked directory': ({ write }) => write('v1/lib/b.js'),
  'a symlinked file': ({ write }) => write('other/file'),
  'a deleted symlink target': ({ resolvePath }) => rmSync(resolvePath('other/file')),
  'a redirected symlink in the target path': ({ resolvePath }) => {
    symlinkSync('v2', resolvePath('next'));
    renameSync(resolvePath('next'), resolvePath('current'));
  },
};

test.for(Object.entries(changes))('detects %s', async ([, change], context) => {
  const fixture = createFixture(context);
  const [scanned, unscanned] = [await fixture.takeSnapshot(), await fixture.takeSnapshot()];
  expect(await scanned.findChange()).toBeUndefined();
  change(fixture);
  for (const snapshot of [scanned, unscanned]) expect(await snapshot.findChange()).toMatchObject({ reason: 'stale' });
});

test('distinguishes a write just before the snapshot from a write just after', async (context) => {
  const { takeSnapshot, write } = createFixture(context);
  for (let round = 0; round < 100; round++) {
    write('worktree/src/a.js');
    const snapshot = await takeSnapshot();
    if (round % 2) write('worktree/src/a.js');
    expect(await snapshot.findChange()).toEqual(round % 2 ? { reason: 'stale', detail: 'src/a.js' } : undefined);
  }
});

test("ignores excluded paths, git's locks and the siblings of a symlink target, but no other entry", async (context) => {
  const { resolvePath, takeSnapshot, write } = createFixture(context);
  const snapshot = await takeSnapshot({ excludedPaths: [resolvePath('worktree/.codex')] });
  mkdirSync(resolvePath('worktree/.codex'));
  for (const path of ['worktree/.git/index.lock', 'worktree/.git/objects/ab/ef', 'other/unrelated']) write(path);
  expect(await snapshot.findChange()).toBeUndefined();
  rmSync(resolvePath('worktree/file'));
  expect(await snapshot.findChange()).toEqual({ reason: 'stale', detail: '.' });
});

test('checks an entry again once it is no longer ignored', async (context) => {
  const { takeSnapshot, write } = createFixture(context);
  let ignored = 'src';
  const snapshot = await takeSnapshot({ isIgnored: (_dir, name) => name === ignored });
  write('worktree/src/a.js');
  expect(await snapshot.findChange()).toBeUndefined();
  ignored = '';
  expect(await snapshot.findChange()).toEqual({ reason: 'stale', detail: 'src/a.js' });
});

test("adopts another snapshot's scan only if the scan skipped no relevant entry", async (context) => {
  const { resolvePath, takeSnapshot, write } = createFixture(context);
  const listedDirs = [resolvePath('worktree')];
  const startSnapshot = await takeSnapshot({ listedDirs, isIgnored: (_dir, name) => name === 'report' });
  await startSnapshot.findChange();
  const before = await takeSnapshot({ listedDirs });
  write('worktree/report');
  expect(await startSnapshot.findChange()).toBeUndefined();
  const after = await takeSnapshot({ listedDirs });
  expect([before, after].map((snapshot) => snapshot.adoptScan(startSnapshot.lastScan))).toEqual([true, false]);
  write('worktree/report', 'three');
  for (const snapshot of [before, after])
    expect(await snapshot.findChange()).toEqual({ reason: 'stale', detail: 'report' });
});

test('detects a commit in the repository of a linked worktree', async (context) => {
  const root = createTempDirectory(context);
  const runGit = (...args: string[]) =>
    execFileSync(requireProgram(context, 'git'), ['-c', 'user.name=a', '-c', 'user.email=a@b', ...args], {
      cwd: root,
      env: { PATH: process.env.PATH, HOME: root },
      stdio: 'ignore',
    });
  runGit('init', 'main');
  runGit('-C', 'main', 'commit', '--allow-empty', '-m', 'one');
  runGit('-C', 'main', 'worktree', 'add', '../linked');
  const snapshot = await createSnapshot({ worktree: join(root, 'linked'), clockDir: root });
  expect(await snapshot.findChange()).toBeUndefined();
  runGit('-C', 'linked', 'commit', '--allow-empty', '-m', 'two');
  expect(await snapshot.findChange()).toMatchObject({ reason: 'stale' });
});

test('is stale after the clock was set back', async (context) => {
  const snapshot = await createFixture(context).takeSnapshot();
  const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() - 5000);
  context.onTestFinished(() => now.mockRestore());
  expect(await snapshot.findChange()).toEqual({ reason: 'stale', detail: 'the clock was set back' });
});

test('a large scan yields to the event loop and enforces `maxEntries`', async (context) => {
  const { resolvePath, takeSnapshot } = createFixture(context);
  for (let index = 0; index < 8500; index++) writeFileSync(resolvePath(`worktree/src/${index}`), '');
  const [unlimited, limited] = [await takeSnapshot(), await takeSnapshot({ maxEntries: 2000 })];
  const onImmediate = vi.fn();
  setImmediate(onImmediate);
  expect(await unlimited.findChange()).toBeUndefined();
  expect(onImmediate).toHaveBeenCalled();
  // The second scan uses worker threads.
  expect(await unlimited.findChange()).toBeUndefined();
  expect(await limited.findChange()).toMatchObject({ reason: 'limit' });
  writeFileSync(resolvePath('worktree/src/7999'), 'two');
  expect(await unlimited.findChange()).toEqual({ reason: 'stale', detail: 'src/7999' });
});
