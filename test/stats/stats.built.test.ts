import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { summarize } from '../../src/stats/summary.ts';
import { compactUsage, readUsage } from '../../src/stats/usage-store.ts';
import type { UsageFilter } from '../../src/stats/usage-tables.ts';
import { dayMs, formatDate } from '../../src/util/format.ts';
import { createTempDirectory } from '../harness/files.ts';
import { createCheck, createRead, RecordedSession } from '../harness/recorded-session.ts';
import { createUser } from './user.ts';

const npmTest = createCheck(['npm', 'test']);
const getIssue = createRead('tracker', 'get_issue', { id: 7 });

function readTotals(stateDir: string, filter?: UsageFilter) {
  const { rows, errors } = readUsage(stateDir, filter);
  return { ...summarize(rows), errors };
}

function recordHit(stateDir: string, ms: number, origin = Date.now(), workspace = '/code/shop'): void {
  new RecordedSession(stateDir, { origin: origin - ms, workspace }).recordServed(npmTest, ms).end();
}

test('stats suggests a command if nothing is recorded', async (context) => {
  const { runCli, runJson } = createUser(context);
  expect((await runCli('stats')).stdout).toContain('speculate run claude');
  expect(await runJson('stats')).toMatchObject({ savedMs: 0, hits: 0, problems: [] });
});

test('the error for an unusable state directory names it, without a stack trace', async (context) => {
  const { runCli, state } = createUser(context);
  rmSync(state, { recursive: true, force: true });
  writeFileSync(state, '');
  for (const args of [['stats'], ['memory', 'clear', '--all']]) {
    const { exitCode, stderr } = await runCli(...args);
    expect([exitCode, stderr]).toEqual([1, expect.stringMatching(/^speculate: .*$/)]);
    expect(stderr).toContain(state);
  }
});

test('stats reports savings, waste, and miss reasons with advice', async (context) => {
  const { runCli, runJson, state } = createUser(context);
  new RecordedSession(state)
    .recordMiss(npmTest, 4000)
    .recordServed(npmTest, 4000)
    .recordServed(npmTest, 4000, 1000)
    .recordDiscard(npmTest, 3000)
    .recordMiss(npmTest, 4000, { reason: 'wrong-guess' }, 100)
    .recordServed(getIssue, 300)
    .recordMiss(getIssue, 300, { reason: 'near-miss', detail: 'id' })
    .end();
  expect(await runJson('stats')).toMatchObject({
    savedMs: 5200,
    checks: { hits: 1, joins: 1, misses: 2, hitRate: 0.5, noGuess: 1, wrongGuess: 1, wasted: 1, wastedCpuMs: 1500 },
    reads: { savedMs: 300, nearMisses: 1 },
    byServer: [{ server: 'tracker', hits: 1 }],
  });
  const { stdout } = await runCli('stats', '--by-server', '--by-tool');
  expect(stdout).toContain('Wait removed: 5.2 s');
  expect(stdout).toMatch(/^tracker +300 ms +1 +0 +1 +50%/m);
  expect(stdout).toMatch(/^npm test +4\.9 s/m);
  expect(stdout).toContain('tracker get_issue differed in id');
  expect(stdout).toContain('Set `checks.pin`');
});

test('--since and --workspace filter the records', async (context) => {
  const { runCli, runJson, state, project } = createUser(context);
  recordHit(state, 1, Date.now() - 60_000, project);
  recordHit(state, 20, Date.now() - 3 * dayMs, '/code/deleted');
  recordHit(state, 300, Date.now() - 40 * dayMs, project);
  mkdirSync(join(project, 'src'));
  const readSavedMs = async (...args: string[]) => (await runJson('stats', ...args)).savedMs;
  const results = await Promise.all([
    readSavedMs('--since', '30m'),
    readSavedMs('--since', '4w'),
    readSavedMs('--since', formatDate(Date.now() - 41 * dayMs)),
    readSavedMs('--workspace', 'src'),
    readSavedMs('--workspace', '/code/deleted'),
  ]);
  expect(results).toEqual([1, 21, 321, 301, 20]);
  expect(await readSavedMs('--compact', '--workspace', '.')).toBe(301);
  const invalidResult = await runCli('stats', '--since', '2027-02-30');
  expect([invalidResult.exitCode, invalidResult.stderr]).toEqual([1, expect.stringContaining('such as 30m')]);
});

test('every filter gives exact totals before and after compaction', async (context) => {
  const state = createTempDirectory(context);
  const now = Date.now();
  const timeArbitrary = fc.integer({ min: 0, max: 90 * 24 }).map((hours) => now - hours * 3_600_000);
  const workspaceArbitrary = fc.constantFrom('/a', '/b');
  const hits = await fc.sample(fc.tuple(timeArbitrary, workspaceArbitrary, fc.integer({ min: 1, max: 9000 })), {
    seed: 9,
    numRuns: 150,
  });
  for (const [at, workspace, ms] of hits) recordHit(state, ms, at, workspace);
  const filters = hits.slice(0, 25).flatMap(([at, workspace]) => [{ since: at }, { since: at + 1, workspace }]);
  const initialTotals = filters.map((filter) => readTotals(state, filter));
  const computeExpectedMs = ({ since = 0, workspace }: UsageFilter) =>
    hits.reduce(
      (sum, [at, hitWorkspace, ms]) => sum + (at >= since && hitWorkspace === (workspace ?? hitWorkspace) ? ms : 0),
      0,
    );
  expect(initialTotals.map(({ savedMs }) => savedMs)).toEqual(filters.map(computeExpectedMs));

  expect(compactUsage(state)).toEqual([]);
  expect(filters.map((filter) => readTotals(state, filter))).toEqual(initialTotals);
});

test('control characters in a recorded name are not printed', async (context) => {
  const { runCli, state } = createUser(context);
  new RecordedSession(state)
    .recordMiss(createRead('a\x1b[2Jb', 'c\nd'), 1, { reason: 'near-miss', detail: '\x1b[H' })
    .end();
  const { stdout } = await runCli('stats', '--by-server', '--by-tool');
  expect(stdout).toContain('a [2Jb c d');
  expect(stdout).not.toContain('\x1b');
});
