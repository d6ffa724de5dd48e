import { appendFileSync, readdirSync, statSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { listTraceFiles, readTraceEntries, traceLimits } from '../../src/stats/trace-store.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { dayMs } from '../../src/util/format.ts';
import { createTempDirectory, writeFiles } from '../harness/files.ts';
import { readFiles } from '../harness/fixture.ts';
import { createCheck, createRead, createSettings, RecordedSession } from '../harness/recorded-session.ts';
import { createUser } from './user.ts';

const npmTest = createCheck(['npm', 'test']);

async function populateState(stateDir: string) {
  const store = new ModelStore(createSettings(stateDir));
  const modelState = store.getServerState('tracker');
  for (const pattern of ['list then get', 'list then get', 'list then get', 'seen once'])
    modelState.recordPattern(pattern);
  await store.save();
  const session = new RecordedSession(stateDir).recordServed(npmTest, 100);
  session.log.flush();
  return { store, modelState, session };
}

test('memory lists sizes, limits and the patterns that repeated', async (context) => {
  const { runCli, runJson, state } = createUser(context);
  expect((await runCli('memory')).stdout).toContain('Nothing is stored');
  (await populateState(state)).session.end();
  expect(await runJson('memory')).toMatchObject({
    learning: { files: 1, savedAt: expect.any(String) },
    traces: { files: 1, bytes: listTraceFiles(state)[0]?.bytes },
    learned: [{ name: 'tracker', patterns: [{ pattern: 'list then get' }] }],
    limits: { retentionDays: 30 },
  });
  const { stdout } = await runCli('memory');
  expect(stdout).toContain('3×  list then get');
  expect(stdout).not.toContain('seen once');
});

test('clear deletes only recognised files, and a running session does not restore the data', async (context) => {
  const { runCli, runJson, state } = createUser(context);
  const unrelatedFiles = {
    'auth/a.json': '1',
    'consent/b.json': '2',
    'usage/notes.txt': '3',
    'traces/mine.jsonl': '4',
  };
  writeFiles(state, unrelatedFiles);
  const { store, modelState, session } = await populateState(state);
  expect((await runCli('memory', 'clear')).stderr).toContain('--all');
  expect((await runJson('stats')).hits).toBe(1);

  expect((await runCli('memory', 'clear', '--all')).exitCode).toBe(0);
  modelState.recordPattern('list then get');
  await store.save();
  session.recordServed(npmTest, 100).advanceTime(dayMs).recordServed(npmTest, 100).end();
  const { 'cleared.json': _, 'speculate.db': databaseContent, ...otherFiles } = readFiles(state);
  expect(otherFiles).toEqual(unrelatedFiles);
  expect(databaseContent).not.toMatch(/npm test|tracker|list then get/);

  new RecordedSession(state).recordServed(npmTest, 7).end();
  expect((await runJson('stats')).savedMs).toBe(7);
});

test('--config selects the state directory to list and to clear', async (context) => {
  const { runCli, runJson, env, home } = createUser(context);
  delete env.SPECULATE_STATE_DIR;
  writeFiles(home, { 'my config.jsonc': '{ "state": { "path": "my state" }, /* mine */ }' });
  const config = ['--config', join(home, 'my config.jsonc')];
  (await populateState(join(home, 'my state'))).session.end();
  expect((await runJson('memory', ...config)).traces.files).toBe(1);
  await runCli('memory', 'clear', ...config);
  expect((await runJson('memory', ...config)).bytes).toBe(0);
});

test('no value or secret is stored, and only the user can read the files', (context) => {
  const state = join(createTempDirectory(context), 'state');
  const token = `ghp_${'a1B2'.repeat(9)}`;
  const session = new RecordedSession(state)
    .recordServed(createCheck(['npm', 'test'], { DB: 'hunter2' }), 10)
    .recordDiscard(createRead('tracker', 'search', { query: 'hunter2', filter: { deep: ['hunter2'] } }), 10);
  const commands = [
    ['make', 'test', 'PASS=hunter2'],
    ['pytest', '--password', 'hunter2', '--api-key=hunter2'],
    ['pytest', '--db', 'postgres://me:hunter2@db/shop', token],
    ['mvn', 'test', '-Dpw=hunter2', '-Ddb.pass=hunter2'],
    ['pytest', '--env=DB=hunter2', '--header', 'Authorization: Bearer hunter2'],
    ['sh', '-c', 'A=hunter2 make test'],
  ];
  for (const argv of commands) session.recordMiss(createCheck(argv), 10);
  session.log.flush();
  const paths = ['.', ...readdirSync(state, { recursive: true, encoding: 'utf8' })];
  const sharedPaths = paths.filter((path) => statSync(join(state, path)).mode & 0o077);
  session.end();
  const stored = Object.values(readFiles(state)).join('');
  expect(stored).toContain('DB=*** npm test');
  expect(stored.match(new RegExp(`.{0,30}(hunter2|${token})`, 'g'))).toBeNull();
  expect(paths).toEqual(expect.arrayContaining(['speculate.db', 'speculate.db-wal', 'speculate.db-shm']));
  if (process.platform !== 'win32') expect(sharedPaths).toEqual([]);
});

test('a session without calls creates no file, and a session that cannot write still has a summary', (context) => {
  const state = createTempDirectory(context, { file: '' });
  new RecordedSession(state).recordPrompt().end();
  expect(readdirSync(state)).toEqual(['file']);
  expect(new RecordedSession(join(state, 'file')).recordServed(npmTest, 100).log.getSummary().savedMs).toBe(100);
});

test('a new trace evicts the expired traces, and the oldest beyond the size limit', (context) => {
  const state = createTempDirectory(context);
  const createTraceWithAge = (days: number, bytes?: number) => {
    new RecordedSession(state).recordServed(npmTest, 1).end();
    const { path = '' } = listTraceFiles(state)[0] ?? {};
    if (bytes) truncateSync(path, bytes);
    utimesSync(path, new Date(), new Date(Date.now() - days * dayMs));
    return path;
  };
  createTraceWithAge(31);
  const older = createTraceWithAge(3, traceLimits.bytes / 2);
  expect(listTraceFiles(state).map(({ path }) => path)).toEqual([older]);
  const newer = createTraceWithAge(2, traceLimits.bytes / 2);
  const newest = createTraceWithAge(1);
  expect(listTraceFiles(state).map(({ path }) => path)).toEqual([newest, newer]);
});

test('a corrupt trace loses only the corrupt records, and is reported', async (context) => {
  const { runJson, state } = createUser(context);
  new RecordedSession(state).recordServed(npmTest, 100).end();
  const { path = '' } = listTraceFiles(state)[0] ?? {};
  const { entries } = readTraceEntries(path);
  appendFileSync(path, 'null\n{"at":1,"type":"call","work":7}\n{"at":5,"ty');
  const corruptPath = join(state, 'traces', '20270101T000000-00000000.jsonl');
  writeFileSync(corruptPath, '\0\0\0');
  expect(readTraceEntries(path).entries).toEqual(entries);
  expect((await runJson('memory')).problems.sort()).toEqual([
    expect.stringContaining(`Cannot read ${corruptPath}`),
    `Skipped 3 corrupt records in ${path}`,
  ]);
});
