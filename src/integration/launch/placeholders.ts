import { lstatSync, type Stats } from 'node:fs';

/** Returns the `paths` that are absent or placeholders. A client's sandbox creates those to protect absent paths. */
export function findPlaceholders(
  paths: readonly string[],
  isPlaceholder: (stats: Stats, path: string) => boolean,
): string[] {
  return paths.filter((path) => {
    try {
      return isPlaceholder(lstatSync(path), path);
    } catch {
      return true;
    }
  });
}
