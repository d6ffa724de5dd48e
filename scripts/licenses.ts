import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import type { Metafile } from 'esbuild';

/** Writes the licences of the libraries bundled in `metafiles` to `outdir`/LICENSES.txt. */
export function writeLicenses(outdir: string, metafiles: readonly Metafile[]): void {
  const paths = metafiles.flatMap(({ inputs }) => Object.keys(inputs));
  const directories = paths.flatMap((path) => path.match(/^.*node_modules\/[^/]+/) ?? []);
  const notices = [...new Set(directories)].map((dir) => {
    const file = readdirSync(dir).find((name) => /^licen[cs]e/i.test(name));
    return `${dir.split('/').at(-1)}\n\n${readFileSync(`${dir}/${file}`)}`;
  });
  writeFileSync(`${outdir}/LICENSES.txt`, notices.join('\n\n'));
}
