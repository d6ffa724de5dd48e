import { expect, test } from 'vitest';
import { BoundedMap } from '../../src/util/collections.ts';

test('an upsert evicts the oldest entry at the limit', () => {
  const map = new BoundedMap<string, string>(2);
  map.set('a', 'A');
  expect(map.getOrInsert('b', 'B')).toBe('B');
  expect(map.getOrInsertComputed('c', (key) => key.toUpperCase())).toBe('C');
  expect([...map.keys()]).toEqual(['b', 'c']);
  map.getOrInsert('d', 'D');
  expect([...map.keys()]).toEqual(['c', 'd']);
});

test('an upsert of an existing key changes neither its value nor the eviction order', () => {
  const map = new BoundedMap<string, number | undefined>(2).set('a', undefined).set('b', 2);
  expect(map.getOrInsertComputed('a', () => 1)).toBeUndefined();
  expect([...map.keys()]).toEqual(['a', 'b']);
});
