import * as fc from 'fast-check';
import { expect, it } from 'vitest';
import { defaultSettings, type Effort } from '../../src/engine/settings.ts';
import { ModelState } from '../../src/predict/model-state.ts';
import { policies } from '../../src/replay/policies.ts';
import { Replay, type ReplayOptions } from '../../src/replay/replay.ts';
import { ReplayTotals } from '../../src/replay/report.ts';
import type { TraceCall, TraceSession } from '../../src/replay/trace-format.ts';
import { generateSessions } from './generated.ts';

function replaySessions(sessions: TraceSession[], effort?: Effort, options: Partial<ReplayOptions> = {}) {
  const replay = new Replay({
    settings: { ...defaultSettings, checks: { ...defaultSettings.checks, effort } },
    ...options,
  });
  return sessions.map((session) => replay.simulate(session));
}

function sumCheckTotals(...args: Parameters<typeof replaySessions>): ReplayTotals['checks'] {
  const totals = new ReplayTotals();
  for (const result of replaySessions(...args)) totals.add(result);
  return totals.checks;
}

/** Creates a session of 3 s calls, with 5 s between the end of one call and the start of the next. */
function createSession(...steps: (string | Partial<TraceCall>)[]): TraceSession {
  const events = steps.map((step, index): TraceCall => {
    const call = typeof step === 'string' ? { args: { command: step } } : step;
    return { type: 'call', at: 8000 * index, ms: 3000, kind: 'shell', tool: 'Bash', args: {}, ...call };
  });
  return {
    id: 's',
    agent: 'claude-code',
    queuesCalls: true,
    workspace: 'shop',
    cwd: '/code/shop',
    timed: true,
    events,
  };
}

const createEdit = (path = 'a.ts'): Partial<TraceCall> => ({ kind: 'edit', args: { paths: [path] } });

it('makes the same decisions on a truncated trace as on the prefix of the full trace', async () => {
  let comparedCount = 0;
  await fc.assert(
    fc.property(fc.integer(), fc.integer({ min: 5, max: 50 }), (seed, minLength) => {
      const [earlierSession, fullSession] = generateSessions(seed, 2, 70) as [TraceSession, TraceSession];
      // Truncates between responses, so that no removed call overlaps a retained call.
      const length = fullSession.events.findIndex(
        ({ at }, index) => index >= minLength && at !== fullSession.events[index - 1]?.at,
      );
      const listLaunches = (session: TraceSession) => {
        const launches: unknown[] = [];
        const record: ReplayOptions['record'] = (entry) => entry.type === 'launch' && launches.push(entry);
        replaySessions([earlierSession, session], 'high', { record });
        return launches;
      };
      const prefixLaunches = listLaunches({ ...fullSession, events: fullSession.events.slice(0, length) });
      expect(listLaunches(fullSession).slice(0, prefixLaunches.length)).toEqual(prefixLaunches);
      comparedCount += prefixLaunches.length;
    }),
    { seed: 5, numRuns: 10 },
  );
  expect(comparedCount).toBeGreaterThan(300);
});

it('hides more and wastes more as the effort rises, and wastes less than the Spex policy', () => {
  const sessions = generateSessions(1, 6, 100);
  const [low, high] = [sumCheckTotals(sessions, 'low'), sumCheckTotals(sessions, 'high')];
  const spex = sumCheckTotals(sessions, undefined, { policy: policies.spex });
  expect(high.hiddenMs).toBeGreaterThan(low.hiddenMs);
  expect(high.wastedMs).toBeGreaterThan(low.wastedMs);
  expect(low.wastedMs / low.hiddenMs).toBeLessThan(spex.wastedMs / spex.hiddenMs);
});

it('restarts a finished job of the Spex policy after the next edit', () => {
  const shortRun = { args: { command: 'npm test' }, ms: 500 };
  const session = createSession(shortRun, createEdit(), createEdit(), shortRun);
  const [result] = replaySessions([session], undefined, { policy: policies.spex });
  expect(result?.jobs.filter(({ servedTo }) => servedTo !== null)).toMatchObject([{ after: 2, servedTo: 3 }]);
});

it('counts exactly the head start of a job as hidden', () => {
  const longRun = { args: { command: 'npm test' }, ms: 7000 };
  const [result] = replaySessions([createSession(createEdit(), longRun, createEdit(), longRun)]);
  expect(result?.jobs.filter(({ servedTo }) => servedTo !== null)).toEqual([
    {
      session: 's',
      kind: 'check',
      command: 'npm test',
      after: 2,
      phase: 'end',
      servedTo: 3,
      hiddenMs: 5000,
      wastedMs: 0,
    },
  ]);
});

it.each([
  ['an edit to a documentation file', createEdit('notes.md'), 2],
  ['a write to the temporary directory', 'git diff > /tmp/diff.log', 2],
  ['an edit to code', createEdit('b.ts'), 3],
  ['an install', 'npm install left-pad', 3],
])('invalidates a job only for a code change: %s', (_, interveningStep, after) => {
  const [result] = replaySessions(
    [createSession(createEdit(), 'npm test', createEdit(), interveningStep, 'npm test')],
    'high',
  );
  expect(result?.jobs.find(({ servedTo }) => servedTo === 4)?.after).toBe(after);
});

it('serves no job to a check that follows a code change in the same line', () => {
  const session = createSession(createEdit(), 'npm test', createEdit(), 'sed -i s/a/b/ a.ts && npm test');
  const [result] = replaySessions([session], 'high');
  expect(result?.jobs.find(({ after }) => after === 2)).toMatchObject({ servedTo: null });
});

it('predicts a learned command in another worktree', () => {
  const worktree = '/code/shop.worktrees/fix';
  const createWorktreeCall = (command: string) => ({ args: { command, cwd: worktree } });
  const session = createSession(
    createEdit(),
    'npm test',
    createEdit(),
    'npm test',
    createWorktreeCall('ls'),
    createEdit(`${worktree}/a.ts`),
    createWorktreeCall('npm test'),
  );
  expect(replaySessions([session, session])[1]?.waits.at(-1)?.served).toBe(true);
});

it('stores only the budget from simulated jobs', () => {
  const modelState = new ModelState();
  replaySessions(generateSessions(1, 2, 60), undefined, { getWorkspaceState: () => modelState });
  const kinds = new Set([...modelState.entries()].map(([key]) => key.split(/\s/)[0]));
  expect([...kinds].sort()).toEqual(['budget', 'check', 'correction', 'habit', 'pattern', 'real']);
});
