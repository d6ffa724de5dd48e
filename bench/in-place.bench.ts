// The validation time of a finished in-place run, and the delay before its command starts, on generated worktrees
// (a tenth sources, the rest node_modules, 20 files per directory) with a warm page cache. Medians of 5 runs.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '../test/harness/files.ts';
import { createInPlaceHarness } from '../test/runner/in-place/harness.ts';
import { computeMedian, type Metric, measureMs } from './measure.ts';

const filesPerDirectory = 20;

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const { worktree, start, signal } = createInPlaceHarness(scope, { 'package.json': '{}' });
  let directoryCount = 0;
  for (const fileCount of [20_000, 200_000]) {
    for (; directoryCount < fileCount / filesPerDirectory; directoryCount++) {
      const dir = join(
        worktree,
        directoryCount % 10 === 0 ? 'src' : 'node_modules',
        `p${directoryCount % 500}`,
        `d${directoryCount}`,
      );
      mkdirSync(dir, { recursive: true });
      for (let file = 0; file < filesPerDirectory; file++) writeFileSync(join(dir, `f${file}.js`), '');
    }
    const [startMs, validateMs]: [number[], number[]] = [[], []];
    for (let round = 0; round < 5; round++) {
      const startedAt = Date.now();
      const run = start(`"${process.execPath}" -p 'performance.timeOrigin' > "$SIGNALS/started"`);
      await run.done;
      startMs.push(Number(signal('started')) - startedAt);
      validateMs.push(
        await measureMs(async () => {
          const failure = await run.commit();
          if (failure) throw new Error(`The run was refused: ${JSON.stringify(failure)}`);
        }),
      );
      await run.discard();
    }
    const size = `${fileCount.toLocaleString('en')} files`;
    yield { name: `in place, ${size}: from the prediction to its command`, value: computeMedian(startMs), unit: 'ms' };
    yield { name: `in place, ${size}: validating a hit`, value: computeMedian(validateMs), unit: 'ms' };
  }
}
