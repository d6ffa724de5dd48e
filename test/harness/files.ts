import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

/** Registers cleanup functions. A vitest context is a scope, and so is that of a benchmark. */
export interface Scope {
  onTestFinished(cleanUp: () => void | Promise<void>): void;
}

/** Creates a directory with `files`, and removes it when `scope` ends. */
export function createTempDirectory(scope: Scope, files: Record<string, string> = {}): string {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), 'spec-')));
  scope.onTestFinished(() => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  writeFiles(dir, files);
  return dir;
}

export function writeFiles(dir: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), text, { mode: text.startsWith('#!') ? 0o755 : 0o644 });
  }
}
