// The latency of a shell call in the real clients, from the model's response to its next request. Calls alternate
// between a plain session and one under `speculate run`. A hit is compared with a plain no-op call.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createNoNamespaceOptions } from '../test/e2e/sessions/harness.ts';
import type { Agent } from '../test/harness/agent.ts';
import { createClaudeHarness } from '../test/harness/claude.ts';
import { runSpeculate } from '../test/harness/cli.ts';
import { createCodexHarness } from '../test/harness/codex.ts';
import type { Scope } from '../test/harness/files.ts';
import { createFixture, type Fixture } from '../test/harness/fixture.ts';
import { type ClientHarness, runSession, type SessionOptions } from '../test/harness/session.ts';
import { listLookupResults, waitUntilReady } from '../test/harness/trace.ts';
import { type Benchmark, computeMedian, type Metric, measureMs, sampleInterleaved } from './measure.ts';

/** The test reads 1,000 files, as a suite reads its sources and libraries. The lint is too fast to be predicted. */
const Makefile = 'test:\n\t@sleep 0.5; cat value lib/[0-9]/*\nlint:\n\t@:\n';

const benchmarkCalls: Benchmark = async function* (scope) {
  const fixture = createFixture(scope, { Makefile });
  await runSpeculate(fixture, ['allow', 'make test']);
  let fileCount = 0;
  for (const worktreeSize of [20_000, 200_000]) {
    for (; fileCount < worktreeSize; fileCount++) {
      if (fileCount % 100 === 0) mkdirSync(join(fixture.project, `lib/${fileCount / 100}`), { recursive: true });
      writeFileSync(join(fixture.project, `lib/${Math.floor(fileCount / 100)}/${fileCount}`), '');
    }
    for (const harness of [createClaudeHarness(), createCodexHarness()]) {
      yield* measureCalls(scope, harness, fixture, worktreeSize, {});
      // In the larger worktree, validating every file takes longer than this check, so no in-place job is kept.
      if (worktreeSize === 20_000)
        yield* measureCalls(
          scope,
          harness,
          fixture,
          worktreeSize,
          createNoNamespaceOptions({ harness, shell: 'bash' }),
        );
    }
  }
};
export default benchmarkCalls;

async function* measureCalls(
  scope: Scope,
  harness: ClientHarness,
  fixture: Fixture,
  worktreeSize: number,
  options: SessionOptions,
) {
  const plain = await openScriptedSession(scope, harness, createFixture(scope, { Makefile }), options);
  const speculative = await openScriptedSession(scope, harness, fixture, { ...options, run: [] });
  const name = `${harness.client}, ${options.commandPrefix ? 'in place' : 'isolated'}`;
  const timeAfterPause = (agent: Agent, line: string) => sleep(100).then(() => measureMs(() => agent.shell(line)));
  const figures: Metric[] = [];
  const measureOverhead = async (
    label: string,
    target: number | undefined,
    rounds: number,
    plainLine: string,
    line: () => Promise<number>,
  ) => {
    const samples = await sampleInterleaved(rounds, {
      plain: () => timeAfterPause(plain.agent, plainLine),
      speculative: line,
    });
    figures.push({
      name: `${name}: ${label}`,
      value: computeMedian(samples.speculative) - computeMedian(samples.plain),
      unit: 'ms',
      target,
    });
  };

  await speculative.agent.write('value', '0\n');
  await speculative.agent.shell('make test');
  const hitTarget = worktreeSize === 20_000 ? 30 : 100;
  await measureOverhead(`a hit on ${worktreeSize.toLocaleString('en')} files`, hitTarget, 7, 'true', async () => {
    await speculative.agent.write('value', `${Math.random()}\n`);
    await waitUntilReady(fixture);
    const ms = await timeAfterPause(speculative.agent, 'make test');
    if (listLookupResults(fixture).at(-1) !== 'hit')
      throw new Error(`${name} missed: ${listLookupResults(fixture).at(-1)}`);
    return ms;
  });
  if (worktreeSize === 20_000) {
    await measureOverhead('added to a miss', 10, 25, 'make lint', () => timeAfterPause(speculative.agent, 'make lint'));
    await measureOverhead('added to any other shell call', 3, 25, 'true', () =>
      timeAfterPause(speculative.agent, 'true'),
    );
  }
  await Promise.all([plain.close(), speculative.close()]);
  yield* figures;
}

/** Opens a session whose model issues the calls made on `agent`, until `close`. */
function openScriptedSession(scope: Scope, harness: ClientHarness, fixture: Fixture, options: SessionOptions) {
  return new Promise<{ agent: Agent; close(): Promise<unknown> }>((resolve, reject) => {
    const session = runSession(scope, harness, fixture, options, (agent) => {
      return new Promise((endScript) => resolve({ agent, close: () => Promise.all([endScript(), session]) }));
    });
    session.catch(reject);
  });
}
