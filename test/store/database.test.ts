import { expect, test } from 'vitest';
import { inspectDatabase } from '../../src/stats/stored-data.ts';
import { summarize } from '../../src/stats/summary.ts';
import { readUsage } from '../../src/stats/usage-store.ts';
import { openDatabase } from '../../src/store/database.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { dayMs } from '../../src/util/format.ts';
import { createTempDirectory } from '../harness/files.ts';
import { createCheck, createSettings, RecordedSession } from '../harness/recorded-session.ts';

const npmTest = createCheck(['npm', 'test']);

function readSavedMs(stateDir: string): number {
  return summarize(readUsage(stateDir).rows).savedMs;
}

async function saveRows(store: ModelStore, workspace: string, keys: readonly string[]): Promise<void> {
  for (const key of keys) store.getWorkspaceState(workspace).add(key, [4]);
  await store.save();
  expect([...store.errors]).toEqual([]);
}

test('retries the writes that find the database locked', async (context) => {
  const stateDir = createTempDirectory(context);
  using database = openDatabase(stateDir, 0);
  database.exec('BEGIN IMMEDIATE');
  const session = new RecordedSession(stateDir).recordServed(npmTest, 100);
  expect(session.log.flush()).toBe(false);
  const saving = saveRows(new ModelStore(createSettings(stateDir)), '/shop', ['count']);
  database.exec('COMMIT');
  await saving;
  await expect.poll(() => readSavedMs(stateDir)).toBe(100);
  session.end();
  expect(new ModelStore(createSettings(stateDir)).getWorkspaceState('/shop').get('count')?.[0]).toBeCloseTo(4);
});

test('adds to the decayed value of a row, and restarts an expired row from zero', async (context) => {
  const settings = createSettings(createTempDirectory(context));
  const createStore = (day: number) => new ModelStore(settings, () => day * dayMs);
  await saveRows(createStore(0), '/shop', ['active', 'expired']);
  await saveRows(createStore(0), '/abandoned', ['active']);
  await saveRows(createStore(28), '/shop', ['active']);
  await saveRows(createStore(42), '/shop', ['expired']);
  expect([...createStore(42).getWorkspaceState('/shop').entries()]).toEqual([
    ['expired', [4]],
    ['active', [2.5]],
  ]);
  expect(createStore(42).listModels().models).toMatchObject([{ name: '/shop' }]);
});

test('limits one model to half of maxBytes, and evicts the least recently saved model', async (context) => {
  const settings = createSettings(createTempDirectory(context));
  settings.state.maxBytes = 65_536;
  const keys = Array.from({ length: 3000 }, (_, index) => `row ${index}`);
  for (const name of ['/a', '/b', '/c']) await saveRows(new ModelStore(settings), name, keys);
  await saveRows(new ModelStore(settings), '/c', ['newest']);
  const { models } = new ModelStore(settings).listModels();
  expect(models.map(({ name, bytes }) => [name, bytes > 32_000 && bytes <= 32_768])).toEqual([
    ['/c', true],
    ['/b', true],
  ]);
  expect(new ModelStore(settings).getWorkspaceState('/c').get('newest')).toBeDefined();
});

test.for([
  ['template\t{', '[1]'],
  ['template\tnull', '[1]'],
  ['template\t{"tool":"get","args":[["id",null]]}', '[1]'],
  ['read value\t7\t{', '[1]'],
  ['count', '[1'],
  ['count', '["1"]'],
] as const)('skips and reports the model row %j with the amounts %s', async ([key, amounts], context) => {
  const stateDir = createTempDirectory(context);
  const settings = createSettings(stateDir);
  await saveRows(new ModelStore(settings), '/shop', ['valid']);
  using database = openDatabase(stateDir, 0);
  database.prepare('INSERT INTO model_rows SELECT id, ?, saved_at, 0, ? FROM models').run(key, amounts);
  expect([...new Map(new ModelStore(settings).getWorkspaceState('/shop').entries()).keys()]).toEqual(['valid']);
  expect(inspectDatabase(settings).errors).toEqual([expect.stringContaining('1 corrupt row of workspace /shop')]);
});

test('recomputes a corrupt daily sum from its records, and reports it', (context) => {
  const stateDir = createTempDirectory(context);
  const origin = Date.parse('2027-01-08T12:00');
  new RecordedSession(stateDir, { origin }).recordServed(npmTest, 100).end();
  using database = openDatabase(stateDir, 0);
  database.exec(`UPDATE daily_usage SET counters = '{"savedMs":"x"}'`);
  new RecordedSession(stateDir, { origin }).recordServed(npmTest, 20).end();
  expect(readSavedMs(stateDir)).toBe(120);
  expect(inspectDatabase(createSettings(stateDir)).errors).toEqual([expect.stringContaining('1 corrupt usage row')]);
});
