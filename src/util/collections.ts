/** A map that evicts the least recently set entry when its size exceeds `limit`. */
export class BoundedMap<K, V> extends Map<K, V> {
  readonly #limit: number;

  constructor(limit: number) {
    super();
    this.#limit = limit;
  }

  override set(key: K, value: V): this {
    this.delete(key);
    super.set(key, value);
    if (this.size > this.#limit) this.delete(this.keys().next().value as K);
    return this;
  }

  // The inherited upsert methods do not call `set`, so they would ignore `limit`.
  override getOrInsert(key: K, value: V): V {
    return this.getOrInsertComputed(key, () => value);
  }

  override getOrInsertComputed(key: K, compute: (key: K) => V): V {
    if (this.has(key)) return this.get(key) as V;
    const value = compute(key);
    this.set(key, value);
    return value;
  }
}

const maxMemoizedKeys = 10_000;

/** Caches the results of `compute` by `getKey`. The cache is cleared when its size reaches `maxMemoizedKeys`. */
export function memoize<Args extends unknown[], T>(
  compute: (...args: Args) => T,
  getKey: (...args: NoInfer<Args>) => string,
): (...args: Args) => T {
  const cache = new Map<string, T>();
  return (...args) => {
    const key = getKey(...args);
    if (cache.size >= maxMemoizedKeys) cache.clear();
    if (!cache.has(key)) cache.set(key, compute(...args));
    return cache.get(key) as T;
  };
}
