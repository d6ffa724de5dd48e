// Regenerates the shipped prior table and network from trace files: see CONTRIBUTING.md.
import { writeFileSync } from 'node:fs';
import { execaSync } from 'execa';
import { readProject, trainModel } from './train.ts';

const { prior, network } = trainModel(await Promise.all(process.argv.slice(2).map(readProject)));
writeModelFile('src/predict/checks/prior.json', { table: prior });
writeModelFile('src/predict/checks/network.json', network);

function writeModelFile(path: string, data: object): void {
  const roundNumbers = (_: string, value: unknown) => (typeof value === 'number' ? +value.toFixed(3) : value);
  writeFileSync(path, JSON.stringify({ version: 1, ...data }, roundNumbers));
  execaSync('biome', ['format', '--write', path], { preferLocal: true });
}
