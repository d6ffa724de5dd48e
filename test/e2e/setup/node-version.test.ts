import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { transform } from 'esbuild';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import manifest from '../../../package.json' with { type: 'json' };
import { writeLauncher } from '../../../src/integration/setup/launcher.ts';
import type { SetupRecord } from '../../../src/integration/setup/record.ts';
import { minNodeMajor } from '../../../src/platform/node-version.js';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture, type Fixture, readFiles } from '../../harness/fixture.ts';

/** Returns an environment in which Node reports `version` and, like Node 18, has no `process.getBuiltinModule`. */
function mockNodeVersion({ root }: Fixture, version: string): Record<string, string> {
  writeFiles(root, {
    'preload.mjs': `Object.defineProperty(process.versions, 'node', { value: '${version}' });
if (${version.startsWith('18.')}) delete process.getBuiltinModule;`,
  });
  return { NODE_OPTIONS: `--import=${pathToFileURL(join(root, 'preload.mjs'))}` };
}

test('the minimum version equals engines.node', () => {
  expect(manifest.engines.node).toBe(`>=${minNodeMajor}`);
});

test.for(['18.20.8', '25.9.0'])('Node %s gets a one-line error', async (version, context) => {
  const fixture = createFixture(context);
  expect(await runSpeculate(fixture, ['doctor'], mockNodeVersion(fixture, version))).toMatchObject({
    exitCode: 1,
    stdout: '',
    stderr: `speculate: Node 26 or later is required, but ${process.execPath} is Node ${version}.`,
  });
});

test('the executable has no static import and no syntax newer than Node 12', async () => {
  const source = readFileSync(getProgramPath('speculate'), 'utf8');
  const compile = async (target: string) => (await transform(source, { target })).code;
  expect(await compile('node12.20')).toBe(await compile('esnext'));
  expect(source).not.toMatch(/^import\b(?!\()/m);
});

test.skipIf(process.platform === 'win32').for([
  ['25.9.0', 'skips', ''],
  ['26.0.0', 'uses', 'started'],
] as const)('with Node %s on PATH, the launcher %s it', async ([version, , expected], context) => {
  const fixture = createFixture(context);
  const record = { enabled: true, dir: fixture.state, locations: {}, choices: {} } as SetupRecord;
  writeLauncher({ name: 'claude', wrapperVariables: '' }, record, []);
  const launcher = readFileSync(join(fixture.state, 'launch.sh'), 'utf8')
    .replace(/^speculate_node=.*/m, 'speculate_node=/uninstalled/node')
    .replace(/^speculate_bin=.*/m, 'speculate_bin=package');
  writeFiles(fixture.root, {
    'launch.sh': launcher,
    'package/speculate.js': '',
    'package/sidecar.js': 'console.log("started")',
  });
  mkdirSync(join(fixture.root, 'bin'));
  symlinkSync(process.execPath, join(fixture.root, 'bin/node'));
  const env = { PATH: join(fixture.root, 'bin'), ...mockNodeVersion(fixture, version) };
  const { stdout } = await execa('/bin/sh', ['launch.sh', 'sidecar'], { cwd: fixture.root, env, extendEnv: false });
  expect(stdout).toBe(expected);
});

test('the compile cache is written only to a state directory that a session has used', async (context) => {
  const fixture = createFixture(context);
  await runSpeculate(fixture, ['--version']);
  expect(readFiles(fixture.root)).toEqual({});
  mkdirSync(join(fixture.state, 'sessions'));
  await runSpeculate(fixture, ['--version']);
  expect(Object.keys(readFiles(fixture.state))).toContainEqual(expect.stringMatching(/^compile-cache/));
});
