// `npm run bench [name...]` runs the `name.bench.ts` files beside this one, or all of them.
import { readdirSync } from 'node:fs';
import type { Benchmark } from './measure.ts';

const benchmarkNames = readdirSync(import.meta.dirname).flatMap((file) => file.match(/^(.+)\.bench\.ts$/)?.[1] ?? []);
const selectedNames = process.argv.length > 2 ? process.argv.slice(2) : benchmarkNames;

for (const name of selectedNames) {
  if (!benchmarkNames.includes(name))
    throw new Error(`There is no benchmark "${name}". Choose from ${benchmarkNames.join(', ')}.`);
  console.log(`\n${name}`);
  const cleanups: (() => void | Promise<void>)[] = [];
  const benchmark: Benchmark = (await import(`./${name}.bench.ts`)).default;
  try {
    for await (const { name, value, unit, target } of benchmark({
      onTestFinished: (cleanUp) => cleanups.unshift(cleanUp),
    })) {
      const targetStatus =
        target === undefined ? '' : `${value <= target ? 'meets' : 'MISSES'} ${+target.toPrecision(3)}`;
      console.log(
        `  ${name.padEnd(72)} ${String(+value.toPrecision(3)).padStart(8)} ${unit.padEnd(4)} ${targetStatus}`,
      );
    }
  } catch (error) {
    console.error(error);
    process.exitCode = 1;
  } finally {
    for (const cleanUp of cleanups) await cleanUp();
  }
}
