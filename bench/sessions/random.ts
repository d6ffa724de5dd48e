import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';
import { hashText } from '../../src/util/hash.ts';

export interface Random {
  /** From 0 up to, but not including, `limit`. */
  nextInteger(limit: number): number;
  pick<T>(items: readonly T[]): T;
  shuffle<T>(items: readonly T[]): T[];
}

export function createRandom(seed: string): Random {
  const source = xoroshiro128plus(hashText(seed));
  const nextInteger = (limit: number) => uniformInt(source, 0, limit - 1);
  return {
    nextInteger,
    pick: <T>(items: readonly T[]) => items[nextInteger(items.length)] as T,
    shuffle: (items) =>
      items
        .map((item) => ({ item, key: nextInteger(2 ** 30) }))
        .sort((a, b) => a.key - b.key)
        .map(({ item }) => item),
  };
}
