import { build } from 'esbuild';
import { writeLicenses } from './licenses.ts';

const { metafile } = await build({
  entryPoints: ['page.tsx', 'page.css', 'index.html', 'icon.svg'].map((name) => `src/explorer/page/${name}`),
  outdir: 'dist/explorer',
  loader: { '.html': 'copy', '.svg': 'copy' },
  bundle: true,
  minify: true,
  format: 'esm',
  target: ['chrome123', 'firefox120', 'safari17.5'],
  metafile: true,
  logLevel: 'warning',
});

writeLicenses('dist/explorer', [metafile]);
