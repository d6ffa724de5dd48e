import { createSeededRandom } from '../../scripts/model/fit.ts';
import type { TraceCall, TraceEvent, TraceSession } from '../../src/replay/trace-format.ts';

/** Generates sessions of reads, edits and checks in a noisy pattern. Deterministic for a given `seed`. */
export function generateSessions(seed: number, sessionCount: number, eventCount: number): TraceSession[] {
  const random = createSeededRandom(1 + Math.abs(seed % 1e9));
  const getRandomInt = (limit: number) => Math.floor(random() * limit);
  return Array.from({ length: sessionCount }, (_, index) => {
    const events: TraceEvent[] = [];
    let nowMs = 0;
    function addCall(kind: TraceCall['kind'], args: TraceCall['args'], ms: number, result = ''): void {
      // Some calls share a response with the previous call, and are queued behind it.
      const previous = events.at(-1);
      const sibling = previous?.type === 'call' && getRandomInt(8) === 0 ? previous : undefined;
      if (!sibling) nowMs += 1000 + getRandomInt(7000);
      const turn = sibling?.turn ?? events.length;
      events.push({
        type: 'call',
        at: sibling?.at ?? nowMs,
        ms,
        turn,
        kind,
        tool: kind,
        args,
        result,
        error: result !== '',
      });
      nowMs += ms;
    }
    const addShellCall = (command: string, ms: number, result?: string) =>
      addCall('shell', { command, cwd: '/code/shop' }, ms, result);
    while (events.length < eventCount) {
      if (events.length === 0 || getRandomInt(6) === 0)
        events.push({ type: 'prompt', at: nowMs, text: 'Fix the failing tests.' });
      const name = `src/area${getRandomInt(12)}/part${getRandomInt(40)}`;
      for (let i = getRandomInt(5); i > 0; i--) addCall('read', { file_path: `/code/shop/${name}.ts` }, 10);
      for (let i = getRandomInt(4); i >= 0; i--)
        addCall('edit', { paths: [`/code/shop/${name}${getRandomInt(3) ? '' : '.test'}.ts`] }, 50);
      if (getRandomInt(3) === 0) addShellCall(`npx vitest run ${name}.test.ts 2>&1 | tail`, 900 + getRandomInt(600));
      if (getRandomInt(3) === 0) addShellCall('npm run lint && npx tsc --noEmit', 5000 + getRandomInt(900));
      if (getRandomInt(2) === 0)
        addShellCall(
          'npm test 2>&1 | tail -30',
          8000 + getRandomInt(2000),
          getRandomInt(3) ? '' : `FAIL ${name}.test.ts`,
        );
      for (let i = getRandomInt(4); i > 0; i--)
        addShellCall(['git status', 'git diff | head -50', 'node seed.js'][getRandomInt(3)] ?? '', 80);
    }
    return { id: `${seed}-${index}`, agent: 'claude-code', queuesCalls: true, workspace: 'shop', timed: true, events };
  });
}
