import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { SavingsAccumulator } from '../../src/stats/savings.ts';
import { summarize } from '../../src/stats/summary.ts';
import type { StoredEntry, StoredOperation } from '../../src/stats/trace-format.ts';

const check: StoredOperation = { kind: 'check', command: 'npm test', cwd: '/code/shop' };
const read: StoredOperation = { kind: 'read', server: 'tracker', tool: 'get_issue', args: {} };
let lastId = 0;

function summarizeEntries(...parts: (StoredEntry | StoredEntry[])[]) {
  const accumulator = new SavingsAccumulator();
  for (const entry of parts.flat().sort((a, b) => a.at - b.at)) accumulator.addEntry(entry);
  return summarize(accumulator.rows);
}

/** Returns the entries of a call that took `ms` instead of `baselineMs`: a hit if less, and otherwise a miss. */
function createCall(
  start: number,
  baselineMs: number,
  ms: number,
  work: StoredOperation = read,
  turn?: string,
): StoredEntry[] {
  const [id, at] = [++lastId, start + ms];
  const common = { call: `${id}`, work };
  const lookup: StoredEntry =
    ms < baselineMs
      ? { ...common, at, type: 'hit', job: id, hiddenMs: baselineMs - ms, waitedMs: ms }
      : { ...common, at: at - baselineMs, type: 'miss', reason: 'no-guess', waitedMs: ms - baselineMs };
  const kind = work.kind === 'read' ? 'mcp' : 'shell';
  return [lookup, { ...common, at, type: 'call', turn, kind, work: [work], ms, failed: false }];
}

function createLaunch(job: number, work: StoredOperation = check): StoredEntry {
  return { at: job * 10_000, type: 'launch', job, work, probability: 0.5, why: '', way: 'tracked', epoch: 0 };
}

test('savings are net of overhead and of delays before a miss', () => {
  const summary = summarizeEntries(createCall(0, 3000, 20, check), createCall(5000, 3000, 3400, check), {
    at: 9000,
    type: 'overhead',
    ms: 80,
  });
  expect(summary).toMatchObject({ savedMs: 2500, overheadMs: 480, checks: { savedMs: 2580, hits: 1, misses: 1 } });
});

test('the savings of a served check are capped by its last real run, unless its duration grew by half', () => {
  const summarizeAfterRealRun = (baselineMs: number) =>
    summarizeEntries(createCall(0, 2000, 2000, check), createCall(5000, baselineMs, 50, check));
  expect(summarizeAfterRealRun(2300)).toMatchObject({ savedMs: 1950, overheadMs: 300 });
  expect([summarizeAfterRealRun(1000).savedMs, summarizeAfterRealRun(9000).savedMs]).toEqual([950, 8950]);
});

test('parallel hits count once', () => {
  const summary = summarizeEntries(createCall(0, 300, 5), createCall(0, 300, 5), createCall(1, 300, 4));
  expect(summary).toMatchObject({ savedMs: 296, hits: 3, overlapMs: 590 });
});

test('a hit in parallel with a slower miss saves nothing', () => {
  expect(summarizeEntries(createCall(0, 300, 5), createCall(0, 400, 400)).savedMs).toBe(0);
});

test('reads of one response count once even if each ends before the next starts', () => {
  const createReads = (getTurn: (index: number) => string) =>
    [0, 1, 2].flatMap((n) => createCall(n * 2, 300, 1, read, getTurn(n)));
  expect(summarizeEntries(createReads(() => 'one')).savedMs).toBe(299);
  expect(summarizeEntries(createReads(String)).savedMs).toBe(897);
});

test('savings equal the difference in wait for any grouping of calls', async () => {
  const durations = fc.record({ realMs: fc.integer({ min: 1, max: 5000 }), ms: fc.integer({ min: 1, max: 5000 }) });
  const responses = fc.array(fc.array(durations, { minLength: 1, maxLength: 5 }), { maxLength: 20 });
  const property = fc.property(responses, (groups) => {
    let [at, expected] = [0, 0];
    const entries = groups.flatMap((group) => {
      const [start, waitedMs] = [at, Math.max(...group.map(({ ms }) => ms))];
      at += waitedMs + 100;
      expected += Math.max(...group.map(({ realMs: baselineMs }) => baselineMs)) - waitedMs;
      return group.flatMap(({ realMs: baselineMs, ms }) => createCall(start, baselineMs, ms));
    });
    expect(summarizeEntries(entries).savedMs).toBe(expected);
  });
  await fc.assert(property, { seed: 9 });
});

test('waste is not subtracted from savings, and excludes a job that never started', () => {
  const summary = summarizeEntries(
    createLaunch(1),
    { at: 12_000, type: 'discard', job: 1, work: check, ranMs: 2000, cpuMs: 700, reason: 'expired' },
    createLaunch(2),
    { at: 20_001, type: 'discard', job: 2, work: check, ranMs: 1, reason: 'not-permitted' },
  );
  expect(summary).toMatchObject({ savedMs: 0, launched: 1, wasted: 1, wastedMs: 2000, wastedCpuMs: 700 });
});

test("a cancelled check's CPU time is estimated from its last finished run, or as one core", () => {
  const createCancelledJob = (job: number, work: StoredOperation): StoredEntry[] => [
    createLaunch(job, work),
    { at: job * 10_000 + 500, type: 'discard', job, work, ranMs: 500, reason: 'edit' },
  ];
  const finished: StoredEntry[] = [createLaunch(1), { at: 11_000, type: 'ready', job: 1, ranMs: 1000, cpuMs: 4000 }];
  expect(summarizeEntries(createCancelledJob(2, check)).wastedCpuMs).toBe(500);
  expect(summarizeEntries(finished, createCancelledJob(2, check)).wastedCpuMs).toBe(2000);
  expect(summarizeEntries(createCancelledJob(2, read)).wastedCpuMs).toBe(0);
});
