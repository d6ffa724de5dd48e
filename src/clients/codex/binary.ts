import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import which from 'which';

/** Finds the file `path` that ships with Codex's binary, which npm installs in a platform-specific package. */
export function findCodexResource(codex: string, path: string): string | undefined {
  const root = dirname(dirname(realpathSync(codex)));
  const platformPackage = `codex-${process.platform}-${process.arch}`;
  const vendorDirectories = [
    join(root, 'node_modules/@openai', platformPackage),
    join(root, '..', platformPackage),
    root,
  ]
    .map((dir) => join(dir, 'vendor'))
    .filter(existsSync);
  const searchDirectories = [
    root,
    join(root, 'bin'),
    ...vendorDirectories.flatMap((dir) => readdirSync(dir).map((name) => join(dir, name))),
  ];
  return searchDirectories.map((dir) => join(dir, path)).find(existsSync);
}

/** Returns the binary behind npm's launcher, to avoid starting Node. Returns any other `codex` unchanged. */
export function findNativeCodex(codex: string): string {
  return (basename(realpathSync(codex)) === 'codex.js' && findCodexResource(codex, 'bin/codex')) || codex;
}

/** Returns the path of the bubblewrap that ships with `codex`, a path or a name on PATH, if there is one. */
export function findBubblewrapPaths(codex = 'codex'): string[] {
  const binary = process.platform === 'linux' && which.sync(codex, { nothrow: true });
  const bubblewrap = binary && findCodexResource(binary, 'codex-resources/bwrap');
  return bubblewrap ? [bubblewrap] : [];
}
