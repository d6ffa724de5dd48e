/** Computes a non-cryptographic 30-bit FNV-1a hash. To chain texts, pass the previous hash as `seed`. */
export function hashText(text: string, seed = 0x811c9dc5): number {
  let state = seed;
  for (let i = 0; i < text.length; i++) state = Math.imul(state ^ text.charCodeAt(i), 0x01000193);
  return state >>> 2;
}

export function combineHashes(first: number, second: number): number {
  const state = Math.imul(first ^ Math.imul(second, 0x9e3779b1), 0x85ebca6b);
  return (state ^ (state >>> 15)) >>> 2;
}

/** Returns a short model key that contains no path. A collision only merges two counts. */
export function computeShortHash(text: string): string {
  return hashText(text).toString(36);
}
