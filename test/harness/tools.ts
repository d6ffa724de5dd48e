import { existsSync } from 'node:fs';
import { getPackagePath } from '../../src/platform/package-files.ts';

/** Resolves `path` below test/tools/node_modules, or returns `undefined` if it is not installed. */
export function findToolPath(path: string): string | undefined {
  const file = getPackagePath(`test/tools/node_modules/${path}`);
  return existsSync(file) ? file : undefined;
}
