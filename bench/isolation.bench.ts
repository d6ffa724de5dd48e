// Hits: validation and commit of a finished check of one package in a generated monorepo. Run time: a vitest suite,
// alternately plain and isolated. Contention: a fixed computation, alone and while every job slot loads every CPU.
import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { type Failure, formatFailure } from '../src/engine/failure.ts';
import { CheckJob } from '../src/runner/check-job.ts';
import { getSlotCount } from '../src/runner/concurrency-limit.ts';
import type { CheckSpec } from '../src/runner/runner.ts';
import { type Scope, writeFiles } from '../test/harness/files.ts';
import {
  type CheckRunner,
  createOverlayFixture,
  createOverlaySpec,
  type OverlayFixture,
  openBackend,
  runDirectly,
} from '../test/runner/overlay/harness.ts';
import { javascriptProjectFiles, toolScripts } from '../test/runner/overlay/projects.ts';
import { computeMedian, type Metric, measureMs, sampleInterleaved } from './measure.ts';

const filesPerDirectory = 20;
const filesPerPackage = 1000;
/** A little over ten seconds for each of vitest's workers. */
const suiteFiles = 28 * Math.max(1, availableParallelism() - 1);
const rounds = 7;

function assertNoFailure(failure: Failure | undefined): void {
  if (failure) throw new Error(formatFailure(failure));
}

async function waitForResult(run: CheckJob): Promise<CheckJob> {
  run.promote();
  const outcome = await run.done;
  assertNoFailure('failure' in outcome ? outcome.failure : undefined);
  return run;
}

function addFiles({ worktree: tree }: OverlayFixture, from: number, to: number): void {
  for (let index = from; index < to; index++) {
    const dir = join(
      tree,
      `packages/p${Math.floor(index / filesPerPackage)}/d${Math.floor(index / filesPerDirectory)}`,
    );
    if (index % filesPerDirectory === 0) mkdirSync(dir, { recursive: true });
    writeFileSync(join(dir, `f${index}.js`), '');
  }
}

async function* measureHits(scope: Scope, runner: CheckRunner): AsyncIterable<Metric> {
  const site = createOverlayFixture(scope, javascriptProjectFiles);
  /** Runs vitest, reads every file of some packages, and writes 20 outputs. */
  const measureHitMs = async (packages: string) => {
    const line = `node '${toolScripts.vitest}' run --globals --dir src && find ${packages} -type f -exec cat {} + &&
      mkdir -p out && for n in $(seq 20); do date +%N >out/$n; done`;
    const samples: number[] = [];
    for (let round = 0; round < rounds; round++) {
      const run = await waitForResult(runner.start(createOverlaySpec(site, line)));
      samples.push(await measureMs(async () => assertNoFailure(await run.commit())));
      await run.discard();
    }
    return computeMedian(samples);
  };
  const name = (files: string, read: string) => `validate and commit: ${files} files, vitest and ${read} of them read`;
  addFiles(site, 0, 20_000);
  yield { name: name('20,000', '1,000'), value: await measureHitMs('packages/p0'), unit: 'ms', target: 30 };
  yield { name: name('20,000', 'all'), value: await measureHitMs('packages'), unit: 'ms' };
  addFiles(site, 20_000, 200_000);
  yield { name: name('200,000', '10,000'), value: await measureHitMs('packages/p?'), unit: 'ms', target: 100 };
}

async function* measureRunTime(scope: Scope, runner: CheckRunner): AsyncIterable<Metric> {
  const site = createOverlayFixture(scope, javascriptProjectFiles);
  const work = 'let n = 0; for (let i = 0; i < 5e7; i++) n = (n + i) % 7;';
  for (let index = 0; index < suiteFiles; index++) {
    const text = `import { sum } from './sum.js';\ntest('adds', () => { ${work} expect(sum(n, 0)).toBeLessThan(7); }, 1e6);\n`;
    writeFiles(site.worktree, { [`src/${index}.test.js`]: text });
  }
  const createArms = (command: string | string[]) => ({
    plain: () => measureMs(() => runDirectly(site, createOverlaySpec(site, command))),
    async isolated() {
      const run = runner.start(createOverlaySpec(site, command));
      const ms = await measureMs(async () => assertNoFailure(await (await waitForResult(run)).commit()));
      await run.discard();
      return ms;
    },
  });
  const empty = await sampleInterleaved(rounds, createArms(['true']));
  yield {
    name: 'added to a command that does nothing',
    value: computeMedian(empty.isolated) - computeMedian(empty.plain),
    unit: 'ms',
  };
  const { plain, isolated } = await sampleInterleaved(2, createArms(['npm', 'test']));
  yield { name: `vitest, ${suiteFiles} files: plain`, value: Math.min(...plain) / 1000, unit: 's' };
  yield {
    name: 'the same isolated, against plain',
    value: Math.min(...isolated) / Math.min(...plain),
    unit: 'x',
    target: 1.1,
  };
}

async function* measureContention(scope: Scope, runner: CheckRunner): AsyncIterable<Metric> {
  const site = createOverlayFixture(scope);
  const cpus = availableParallelism();
  const repeatOnEveryCpu = (line: string) => `for n in $(seq ${cpus}); do ${line} & done; wait`;
  const foregroundSpec = createOverlaySpec(
    site,
    repeatOnEveryCpu(`node -e 'let n = 0; for (let i = 0; i < 3e8; i++) n = (n + i) % 7'`),
  );
  const busyLoopSpec = createOverlaySpec(site, repeatOnEveryCpu(`node -e 'for (;;);'`));
  const { alone, contended } = await sampleInterleaved(15, {
    alone: () => measureMs(() => runDirectly(site, foregroundSpec)),
    async contended() {
      const runs = Array.from({ length: getSlotCount(cpus) }, () => runner.start(busyLoopSpec));
      await setTimeout(700);
      const ms = await measureMs(() => runDirectly(site, foregroundSpec));
      for (const run of runs) assertNoFailure(await run.validate());
      await Promise.all(runs.map((run) => run.discard()));
      return ms;
    },
  });
  const value = 100 * (computeMedian(contended) / computeMedian(alone) - 1);
  yield { name: "the agent's own command on every processor, slowed by busy slots", value, unit: '%', target: 5 };
}

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const backend = await openBackend(scope);
  if ('reason' in backend) return console.log(`  skipped: ${formatFailure(backend)}`);
  const runner = { start: (spec: CheckSpec) => new CheckJob((signal) => backend.start(spec, signal)) };
  // The large tree comes last, because writing it out keeps the disk busy.
  yield* measureContention(scope, runner);
  yield* measureRunTime(scope, runner);
  yield* measureHits(scope, runner);
}
