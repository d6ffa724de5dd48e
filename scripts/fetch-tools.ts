// Installs an auxiliary package (test clients or benchmark peers) unless its lock file is already installed.
import { hash } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { spawnSync } from 'cross-spawn';

const [, , dir] = process.argv;
if (!dir) throw new Error('Usage: node scripts/fetch-tools.ts <package directory>');
const markerPath = join(dir, 'node_modules', '.installed');
const lockFileHash = hash('sha256', readFileSync(join(dir, 'package-lock.json')));

if (!existsSync(markerPath) || readFileSync(markerPath, 'utf8') !== lockFileHash) {
  const { status } = spawnSync('npm', ['ci', '--ignore-scripts', '--loglevel=error'], { cwd: dir, stdio: 'inherit' });
  if (status === 0) writeFileSync(markerPath, lockFileHash);
  else console.error(`npm ci failed in ${dir}. Tests and benchmarks that need it will be skipped.`);
}
