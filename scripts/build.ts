import { globSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { type BuildOptions, build, type Plugin } from 'esbuild';
import { createJsonSchema } from '../src/config/schema.ts';
import { writeLicenses } from './licenses.ts';

/** Options that CommonJS libraries need inside an ES module. */
const commonJs = {
  banner: { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" },
  define: { __filename: 'import.meta.filename' },
  // The main file of jsonc-parser uses dynamic requires, which a bundler cannot resolve.
  alias: { 'jsonc-parser': 'jsonc-parser/lib/esm/main.js' },
} satisfies BuildOptions;

/** Replaces static imports of built-in modules, which an older Node would fail to link before the version check. */
const lazyBuiltinsPlugin: Plugin = {
  name: 'lazy-builtins',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^node:/ }, ({ path }) => ({ path, namespace: 'builtin' }));
    onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule('${path}');`,
    }));
  },
};

rmSync('dist', { recursive: true, force: true });

// Every `name.main.ts` is a separate program, built to `dist/bin/name.js`. `speculate.js` is built from entry.ts.
const programs = globSync('src/**/*.main.ts').sort();
// A single build would create a hundred shared chunks, and Node takes almost 1 ms to load each file.
const builds = programs.map((path) =>
  build({
    ...commonJs,
    // Bundling avoids module resolution at startup. These libraries have native or data files, or are large and
    // rarely loaded.
    external: ['koffi', '@parcel/watcher', 'open', 'ws', '@modelcontextprotocol', '@clack', '@bomb.sh'],
    entryPoints: [path],
    entryNames: basename(path) === 'speculate.main.ts' ? '[name]' : basename(path, '.main.ts'),
    chunkNames: `${basename(path, '.main.ts')}-[hash]`,
    outdir: 'dist/bin',
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node26',
    metafile: true,
    logLevel: 'warning',
  }),
);
const metafiles = (await Promise.all(builds)).map(({ metafile }) => metafile);
writeLicenses('dist/bin', metafiles);

await build({
  entryPoints: ['src/cli/entry.ts'],
  outfile: 'dist/bin/speculate.js',
  plugins: [
    lazyBuiltinsPlugin,
    {
      name: 'external-main',
      setup: ({ onResolve }) =>
        onResolve({ filter: /speculate\.main\.ts$/ }, () => ({ path: './speculate.main.js', external: true })),
    },
  ],
  bundle: true,
  format: 'esm',
  platform: 'node',
  target: 'node12.20',
  logLevel: 'warning',
});

// Claude Code loads a mod as one module, with no imports, in its own JavaScript engine.
await build({
  entryPoints: ['src/clients/claude/mod/register.ts'],
  outdir: 'dist/claude',
  target: 'es2023',
  bundle: true,
  format: 'esm',
  logLevel: 'warning',
});

// The standby program runs after the package is uninstalled, so it bundles all libraries.
await build({
  entryPoints: ['src/clients/standby.ts'],
  outfile: 'dist/standby.mjs',
  ...commonJs,
  bundle: true,
  minify: true,
  format: 'esm',
  platform: 'node',
  target: 'node26',
  logLevel: 'warning',
});

writeFileSync('dist/config.schema.json', `${JSON.stringify(createJsonSchema(), null, 2)}\n`);

await import('./build-explorer.ts');
