import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { execa } from 'execa';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { inspectDatabase } from '../../src/stats/stored-data.ts';
import { listTraceFiles, readTraceEntries, readTraceHeader } from '../../src/stats/trace-store.ts';
import { readUsage } from '../../src/stats/usage-store.ts';
import { createTempDirectory, type Scope } from '../harness/files.ts';
import { createSettings } from '../harness/recorded-session.ts';
import { createUser } from './user.ts';

/** Starts eight processes that record into `stateDir`. `waitForHits` resolves after `hitCount` further hits. */
function startSessions(scope: Scope, stateDir: string) {
  // Bundled, because stripping types in eight processes takes longer than the test itself.
  const outfile = join(createTempDirectory(scope), 'session.mjs');
  const js =
    'import { createRequire } from "node:module"; const require = createRequire(import.meta.url), __filename = "";';
  const entryPoints = [join(import.meta.dirname, 'busy-session.ts')];
  buildSync({ entryPoints, outfile, bundle: true, platform: 'node', format: 'esm', banner: { js } });
  return Array.from({ length: 8 }, (_, index) => {
    const workspace = `/code/${index}`;
    const child = execa(process.execPath, [outfile, stateDir, workspace], { env: {}, extendEnv: false, reject: false });
    let completedCount = 0;
    child.stdout.on('data', (dots) => {
      completedCount += dots.length;
    });
    const kill = async () => {
      child.kill('SIGKILL');
      return (await child).stdout.length;
    };
    scope.onTestFinished(async () => void (await kill()));
    const waitForHits = (hitCount: number) =>
      expect.poll(() => completedCount).toBeGreaterThanOrEqual(completedCount + hitCount);
    return { workspace, waitForHits, kill };
  });
}

test('eight sessions that are killed at random lose no completed record', async (context) => {
  const { state, runJson } = createUser(context);
  const hitCounts = await fc.sample(fc.integer({ min: 1, max: 600 }), { seed: 9, numRuns: 8 });
  const results = await Promise.all(
    startSessions(context, state).map(async ({ workspace, waitForHits, kill }, index) => {
      await waitForHits(hitCounts[index] as number);
      return { workspace, completed: await kill() };
    }),
  );
  let totalCount = 0;
  for (const { workspace, completed: completedCount } of results) {
    const { rows } = readUsage(state, { workspace });
    const storedCount = rows.reduce((sum, { counters }) => sum + (counters.hits ?? 0), 0);
    const traces = listTraceFiles(state).filter(({ path }) => readTraceHeader(path)?.workspace === workspace);
    const tracedHits = traces
      .flatMap(({ path }) => readTraceEntries(path).entries)
      .filter(({ type }) => type === 'hit');
    // The kill may fall between a record and its dot.
    expect(storedCount - completedCount).toBeOneOf([0, 1]);
    expect(tracedHits.length - completedCount).toBeOneOf([0, 1]);
    totalCount += storedCount;
  }
  expect(await runJson('stats')).toMatchObject({ hits: totalCount, savedMs: totalCount * 10 });
  expect(inspectDatabase(createSettings(state)).errors).toEqual([]);
});

test('a clear during eight sessions stays cleared', async (context) => {
  const { state, runCli, runJson } = createUser(context);
  const sessions = startSessions(context, state);
  await Promise.all(sessions.map(({ waitForHits }) => waitForHits(20)));
  expect((await runCli('memory', 'clear', '--all')).exitCode).toBe(0);
  await Promise.all(sessions.map(({ waitForHits, kill }) => waitForHits(100).then(kill)));
  expect(await runJson('memory')).toMatchObject({ usage: { files: 0 }, traces: { files: 0 } });
  expect((await runJson('stats')).hits).toBe(0);
});
