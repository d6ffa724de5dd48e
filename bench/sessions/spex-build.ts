import { cpSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { getPackagePath } from '../../src/platform/package-files.ts';

/**
 * Builds a copy of the product with the Spex policy as its only predictor, and returns the path of its CLI. Both
 * speculative arms then have the same isolation and interception, and the product needs no option for a baseline.
 */
export async function buildSpexProgram(cacheDirectory: string): Promise<string> {
  const directory = join(cacheDirectory, 'spex');
  rmSync(directory, { recursive: true, force: true });
  for (const path of [
    'package.json',
    'tsconfig.json',
    'scripts',
    'shell',
    'src',
    'bench/sessions/spex-predictors.ts',
  ]) {
    cpSync(getPackagePath(path), join(directory, path), { recursive: true });
  }
  symlinkSync(getPackagePath('node_modules'), join(directory, 'node_modules'));
  const replacement = "export { createPredictors } from '../../bench/sessions/spex-predictors.ts';\n";
  // rmSync throws if the module has moved, which would otherwise leave the product's predictors in this arm.
  const modulePath = join(directory, 'src/predict/predictors.ts');
  rmSync(modulePath);
  writeFileSync(modulePath, replacement);
  await execa('npm', ['run', 'build'], { cwd: directory });
  return join(directory, 'dist/bin/speculate.js');
}
