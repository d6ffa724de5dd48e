import { appendFileSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { clearStoredData, inspectDatabase } from '../../src/stats/stored-data.ts';
import { summarize } from '../../src/stats/summary.ts';
import { readUsage } from '../../src/stats/usage-store.ts';
import { openDatabase } from '../../src/store/database.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { importVersion1Files } from '../../src/store/version-1-import.ts';
import { fixtureDirectory, readFixture, recordedAtMs } from '../e2e/compatibility/fixture.ts';
import { createTempDirectory, type Scope } from '../harness/files.ts';
import { createSettings } from '../harness/recorded-session.ts';

const { savedMs, hits, misses } = JSON.parse(readFixture('outputs/stats.json'));
const expectedTotals = { savedMs, hits, misses, patternCount: 16 };
const lastLog = 'usage/2027-01-08.jsonl';

function copyVersion1Files(stateDir: string): string {
  for (const name of ['usage', 'learning']) {
    cpSync(join(fixtureDirectory, 'state', name), join(stateDir, name), { recursive: true });
  }
  return stateDir;
}

function createStateDirectory(scope: Scope): string {
  return copyVersion1Files(createTempDirectory(scope));
}

function listRemainingFiles(stateDir: string): string[] {
  return ['usage', 'learning'].flatMap((name) => readdirSync(join(stateDir, name)).map((file) => `${name}/${file}`));
}

function readTotals(stateDir: string) {
  const { savedMs, hits, misses } = summarize(readUsage(stateDir).rows);
  const store = new ModelStore(createSettings(stateDir), () => recordedAtMs);
  return { savedMs, hits, misses, patternCount: store.getServerState('issues').listPatterns()[0]?.evidence };
}

/** Runs `code` in a new process, in which `importAll()` imports `stateDir` and `sqlite` is the built-in module. */
function runImporter(stateDir: string, code: string) {
  const script = `
    import sqlite from 'node:sqlite';
    import { inspectDatabase } from '${new URL('../../src/stats/stored-data.ts', import.meta.url)}';
    const importAll = () => inspectDatabase(${JSON.stringify(createSettings(stateDir))});
    ${code}`;
  return execa(process.execPath, ['--input-type=module'], { input: script, env: {}, extendEnv: false, reject: false });
}

test('imports every file, and deletes the originals', (context) => {
  const stateDir = createStateDirectory(context);
  expect(readTotals(stateDir)).toEqual(expectedTotals);
  expect(listRemainingFiles(stateDir)).toEqual([]);
  expect(readTotals(copyVersion1Files(stateDir))).toEqual(expectedTotals);
});

test('concurrent importers count each file once', async (context) => {
  const stateDir = createStateDirectory(context);
  const results = await Promise.all([1, 2, 3, 4].map(() => runImporter(stateDir, 'console.log(importAll().errors)')));
  expect(results.map(({ stdout, stderr }) => stdout + stderr)).toEqual(['[]', '[]', '[]', '[]']);
  expect(readTotals(stateDir)).toEqual(expectedTotals);
});

test('reports no error for a file that a concurrent importer deletes during the import', (context) => {
  const stateDir = createStateDirectory(context);
  using database = openDatabase(stateDir, 0);
  const errors = importVersion1Files(database, stateDir, 'usage', (path) => {
    rmSync(path);
    readFileSync(path);
  });
  expect(errors).toEqual([]);
  expect(database.prepare('SELECT name FROM imported_files WHERE error IS NOT NULL').all()).toEqual([]);
});

// The first commit creates the schema, the second imports the models, and the third imports the usage.
test.for([
  ['before', 2],
  ['after', 2],
  ['before', 3],
  ['after', 3],
])('an importer that is killed %s commit %i loses and duplicates nothing', async ([timing, commitNumber], context) => {
  const stateDir = createStateDirectory(context);
  const code = `
    const { exec } = sqlite.DatabaseSync.prototype;
    let commitCount = 0;
    sqlite.DatabaseSync.prototype.exec = function (sql) {
      const shouldKill = sql === 'COMMIT' && ++commitCount === ${commitNumber};
      if (!shouldKill || ${timing === 'after'}) exec.call(this, sql);
      if (shouldKill) process.kill(process.pid, 'SIGKILL');
    };
    importAll();`;
  expect((await runImporter(stateDir, code)).signal).toBe('SIGKILL');
  expect(listRemainingFiles(stateDir)).toContain(lastLog);
  expect(readTotals(stateDir)).toEqual(expectedTotals);
  expect(listRemainingFiles(stateDir)).toEqual([]);
});

test.for([
  ['usage/2020-01.archive.json', '{}'],
  ['usage/2020-01.archive.json', '{"version":1,"da'],
  ['usage/2020-01.archive.json', '{"version":1,"data":[{"rows":3}]}'],
  ['usage/2020-01.archive.json', '{"version":1,"data":[{"day":"2020-01-01","packed":"AAAA"}]}'],
  ['usage/2020-01-01.jsonl', '\0\0\0'],
  ['learning/server-0000000000000000.json', '{"version":'],
  ['learning/server-0000000000000000.json', '{"version":7,"data":{}}'],
  ['learning/server-0000000000000000.json', '{"version":1,"data":{"kind":"server","name":"a","savedAt":1,"rows":[7]}}'],
] as const)('reports and keeps %s with the content %j until a clear', ([name, content], context) => {
  const stateDir = createStateDirectory(context);
  const settings = createSettings(stateDir);
  writeFileSync(join(stateDir, name), content);
  expect(readTotals(stateDir)).toEqual(expectedTotals);
  expect(inspectDatabase(settings).errors).toEqual([expect.stringContaining(join(stateDir, name))]);
  expect([listRemainingFiles(stateDir), readFileSync(join(stateDir, name), 'utf8')]).toEqual([[name], content]);
  clearStoredData(settings);
  expect([listRemainingFiles(stateDir), inspectDatabase(settings).errors]).toEqual([[], []]);
});

test('skips only the corrupt lines of a log, and imports only the new lines of a kept log', (context) => {
  const stateDir = createStateDirectory(context);
  const path = join(stateDir, lastLog);
  const subject = { kind: 'check', server: '', name: 'make' };
  const record = { at: recordedAtMs, version: 1, workspace: '/a', subject, tally: { savedMs: 5 } };
  const invalidRecords = [null, 7, { ...record, tally: { savedMs: '5' } }, { ...record, version: 2 }];
  appendFileSync(path, `${invalidRecords.map((value) => JSON.stringify(value)).join('\n')}\n{"at":17`);
  expect(readTotals(stateDir)).toEqual(expectedTotals);
  expect(readUsage(stateDir).errors).toEqual([expect.stringContaining(`Skipped 5 corrupt records in ${path}`)]);
  appendFileSync(path, `${JSON.stringify(record)}\n`);
  expect(readTotals(stateDir)).toEqual({ ...expectedTotals, savedMs: savedMs + 5 });
});
