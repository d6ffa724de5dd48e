import type { Scope } from '../test/harness/files.ts';

/** One row of the printed table. `target` is an upper bound for `value`. */
export interface Metric {
  name: string;
  value: number;
  unit: string;
  target?: number;
}

/** The default export of each `name.bench.ts`. */
export type Benchmark = (scope: Scope) => AsyncIterable<Metric>;

export function computeQuantile(values: readonly number[], fraction: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(fraction * sorted.length))] ?? Number.NaN;
}

export function computeMedian(values: readonly number[]): number {
  return computeQuantile(values, 0.5);
}

export async function measureMs(action: () => unknown): Promise<number> {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

/** Samples `arms` in rotation, so that drift in the machine's speed affects all of them equally. */
export async function sampleInterleaved<Arm extends string>(
  roundCount: number,
  arms: Record<Arm, () => Promise<number>>,
): Promise<Record<Arm, number[]>> {
  const names = Object.keys(arms) as Arm[];
  const samples = Object.fromEntries(names.map((name) => [name, [] as number[]])) as Record<Arm, number[]>;
  for (let round = 0; round < roundCount; round++) {
    for (const name of names) samples[name].push(await arms[name]());
  }
  return samples;
}
