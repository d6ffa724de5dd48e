// Headless sessions of the real clients with one stdio server, alternately plain and under `speculate run`. Start is
// from the spawn to the first model request, and exit from the model's response to the end of the process.
import { createClaudeHarness } from '../test/harness/claude.ts';
import { createCodexHarness } from '../test/harness/codex.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { createMockServer } from '../test/harness/mcp-server.ts';
import { runSession } from '../test/harness/session.ts';
import { type Benchmark, computeMedian, sampleInterleaved } from './measure.ts';

const benchmarkLaunch: Benchmark = async function* (scope) {
  const [command, ...args] = createMockServer(scope).command;
  for (const [harness, target] of [
    [createClaudeHarness(), 150],
    [createCodexHarness(), 300],
  ] as const) {
    const fixture = createFixture(scope);
    const exits = { plain: [] as number[], speculative: [] as number[] };
    const createSampler = (arm: keyof typeof exits, run?: string[]) => async () => {
      const spawnedAt = performance.now();
      let firstRequestAt = 0;
      await runSession(scope, harness, fixture, { run, servers: { mock: { command, args } } }, async () => {
        firstRequestAt = performance.now();
      });
      exits[arm].push(performance.now() - firstRequestAt);
      return firstRequestAt - spawnedAt;
    };
    const { plain, speculative } = await sampleInterleaved(9, {
      plain: createSampler('plain'),
      speculative: createSampler('speculative', []),
    });
    yield { name: `${harness.client}: start by itself`, value: computeMedian(plain), unit: 'ms' };
    yield {
      name: `${harness.client}: added to the start`,
      value: computeMedian(speculative) - computeMedian(plain),
      unit: 'ms',
      target,
    };
    yield {
      name: `${harness.client}: added to the exit`,
      value: computeMedian(exits.speculative) - computeMedian(exits.plain),
      unit: 'ms',
    };
  }
};
export default benchmarkLaunch;
