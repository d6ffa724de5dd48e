import { fileURLToPath } from 'node:url';

/** Resolves `path` against the package root, which is two levels above both `src/platform` and `dist/bin`. */
export function getPackagePath(path: string): string {
  return fileURLToPath(new URL(`../../${path}`, import.meta.url));
}

/** Returns the path of the program built from `name`.main.ts. */
export function getProgramPath(name: string): string {
  return getPackagePath(`dist/bin/${name}.js`);
}
