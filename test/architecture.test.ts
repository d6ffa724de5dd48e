import { globSync, readFileSync } from 'node:fs';
import { builtinModules } from 'node:module';
import { posix } from 'node:path';
import { expect, test } from 'vitest';
import { getPackagePath } from '../src/platform/package-files.ts';

/** A directory may import only from itself and from the directories before it. */
const directoryOrder = [
  'util',
  'platform',
  'engine',
  'shell',
  'config',
  'predict',
  'store',
  'stats',
  'runner',
  'mcp',
  'host',
  'replay',
  'verify',
  'integration',
  'clients',
  'explorer',
  'demo',
  'cli',
];

const sourcePaths = globSync('**/*.{ts,tsx,js}', { cwd: getPackagePath('src') }).map((path) =>
  path.replaceAll('\\', '/'),
);

/** Every static, dynamic and type-only import. A relative `target` is resolved against `src`. */
const imports = sourcePaths.flatMap((source) => {
  const code = readFileSync(getPackagePath(`src/${source}`), 'utf8');
  return [...code.matchAll(/(?:\bfrom |\bimport\(|^import )'([^']+)'/gm)].map(([, specifier = '']) => ({
    source,
    target: specifier.startsWith('.') ? posix.join(posix.dirname(source), specifier) : specifier,
  }));
});
const internalImports = imports.filter(({ target }) => sourcePaths.includes(target));

function getDirectoryIndex(path: string): number {
  return directoryOrder.indexOf(path.split('/')[0] ?? '');
}

test('every source file is in a directory of the import order', () => {
  expect(internalImports.length).toBeGreaterThan(sourcePaths.length);
  expect(sourcePaths.filter((path) => getDirectoryIndex(path) < 0)).toEqual([]);
});

test('imports follow the directory order', () => {
  expect(internalImports.filter(({ source, target }) => getDirectoryIndex(target) > getDirectoryIndex(source))).toEqual(
    [],
  );
});

test('imports form no cycle', () => {
  const importsBySource = Map.groupBy(internalImports, ({ source }) => source);
  const visitedPaths = new Set<string>();
  const cycles: string[][] = [];
  const visitFile = (path: string, stack: string[]) => {
    if (stack.includes(path)) cycles.push(stack.slice(stack.indexOf(path)));
    if (visitedPaths.has(path)) return;
    visitedPaths.add(path);
    for (const { target } of importsBySource.get(path) ?? []) visitFile(target, [...stack, path]);
  };
  for (const path of sourcePaths) visitFile(path, []);
  expect(cycles).toEqual([]);
});

test('the engine and the predictors import no built-in module except node:path', () => {
  const isBuiltinModule = (target: string) =>
    builtinModules.includes(target.replace('node:', '')) && target !== 'node:path';
  expect(imports.filter(({ source, target }) => /^(engine|predict)\//.test(source) && isBuiltinModule(target))).toEqual(
    [],
  );
});

test.for([
  {
    kind: 'client',
    directoryPattern: /^clients\/[^/]+\//,
    // Two programs use Codex's hook server and bubblewrap directly: the registry would add every client to their bundles.
    expectedSources: ['clients/claude/session/sidecar.main.ts', 'clients/registry.ts', 'clients/standby.ts'],
  },
  {
    kind: 'runner back end',
    directoryPattern: /^runner\/(?!validation\/|supervisor\/)[^/]+\//,
    expectedSources: ['runner/backends.ts'],
  },
])('the directory of a $kind is imported through its registry', ({ directoryPattern, expectedSources }) => {
  const externalImports = internalImports.filter(({ source, target }) => {
    const directory = target.match(directoryPattern)?.[0];
    return directory && !source.startsWith(directory);
  });
  expect([...new Set(externalImports.map(({ source }) => source))].sort()).toEqual(expectedSources);
});
