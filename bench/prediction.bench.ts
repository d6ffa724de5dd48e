// The time of one decision, early and after 100,000 events of one session, and `speculate replay` on 80,000 calls.
// Sessions are generated, unless SPECULATE_BENCH_TRACES names a directory of recorded traces.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { getProgramPath } from '../src/platform/package-files.ts';
import { EngineHarness } from '../test/engine/harness.ts';
import type { Scope } from '../test/harness/files.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { generateSessions } from '../test/replay/generated.ts';
import { computeQuantile, type Metric } from './measure.ts';

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const harness = new EngineHarness({ effort: 'high' });
  const samples: number[] = [];
  const handle = harness.engine.handleEvents.bind(harness.engine);
  harness.engine.handleEvents = (...events) => {
    const start = performance.now();
    const decisions = handle(...events);
    samples.push(performance.now() - start);
    return decisions;
  };
  const output = `${'ok 1 - adds up\n'.repeat(70_000)}FAIL src/cart.test.ts`;
  for (let round = 0; samples.length < 110_000; round++) {
    const file = `src/area${round % 97}/part${round}.test.ts`;
    harness
      .runCall({ kind: 'look', paths: [file] })
      .think()
      .editFile(file)
      .think()
      .runLine(`npx vitest run ${file}`);
    harness
      .think()
      .runLine(['npm test', 'npm run lint', 'npx tsc && npm test'][round % 3] ?? '', round % 2 === 0, output);
    harness.trace.length = 0;
  }
  for (const [label, part] of [
    ['first 10,000 events', samples.slice(0, 10_000)],
    ['after 100,000 events', samples.slice(100_000)],
  ] as const) {
    yield {
      name: `a check decision with 1 MB results, ${label}, p99`,
      value: computeQuantile(part, 0.99),
      unit: 'ms',
      target: 1,
    };
  }

  const recorded = process.env.SPECULATE_BENCH_TRACES;
  const lines = recorded ? [] : generateSessions(1, 1200, 60).map((session) => JSON.stringify(session));
  const { project, env } = createFixture(scope, { 'trace.jsonl': lines.join('\n') });
  const files = recorded ? readdirSync(recorded).map((name) => join(recorded, name)) : [join(project, 'trace.jsonl')];
  const args = [getProgramPath('speculate'), 'replay', '--json', ...files];
  const { stdout, durationMs } = await execa(process.execPath, args, { env, extendEnv: false });
  const name = `replaying ${JSON.parse(stdout).sessions} ${recorded ? 'recorded' : 'generated'} sessions`;
  yield { name, value: durationMs / 1000, unit: 's', target: 20 };
}
