import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { getPackagePath } from '../../../src/platform/package-files.ts';
import { createTempDirectory, writeFiles } from '../../harness/files.ts';
import { readFiles } from '../../harness/fixture.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { createInPlaceHarness, lookUp } from './harness.ts';

const project = { 'package.json': '{}', 'Cargo.toml': '', 'src/a.js': '', 'src/coverage/junit.xml': '' };
const writeCachesScript = 'mkdir -p .pytest_cache coverage; echo > coverage/lcov.info; echo > tsconfig.tsbuildinfo';

test("a run's caches and reports do not make it stale", async (context) => {
  const { start } = createInPlaceHarness(context, project);
  expect(await lookUp(start(writeCachesScript))).toMatchObject({ exitCode: 0 });
  expect(await lookUp(start(`rm -r coverage; ${writeCachesScript}`))).toMatchObject({ exitCode: 0 });
});

test.for(['src/a.js', '.env', 'dist/a.js', 'target/debug/app', 'src/coverage/junit.xml', 'coverage/source.py'])(
  'a write to %s by another process makes a running job stale',
  async (path, context) => {
    const { start, worktree, signal, resume } = createInPlaceHarness(context, project);
    const run = start(`${writeCachesScript}; pause`);
    await expect.poll(() => signal('paused')).not.toBe('');
    writeFiles(worktree, { [path]: 'edit' });
    resume();
    expect(await lookUp(run)).toMatchObject({ reason: 'stale' });
  },
);

test('a transient file next to a new cache makes the run stale', async (context) => {
  const { start, worktree, signal, resume } = createInPlaceHarness(context, project);
  const run = start(`pause; ${writeCachesScript}`);
  await expect.poll(() => signal('paused')).not.toBe('');
  writeFiles(worktree, { 'transient.test.js': '' });
  rmSync(join(worktree, 'transient.test.js'));
  resume();
  expect(await lookUp(run)).toEqual({ reason: 'stale', detail: 'transient.test.js' });
});

test("another check's caches keep a finished run valid, but deleting its report does not", async (context) => {
  const { start, worktree } = createInPlaceHarness(context, project);
  const run = start(writeCachesScript);
  await run.done;
  await lookUp(start('mkdir .ruff_cache; echo > .eslintcache', { check: { class: 'lint' } }));
  expect(await run.validate()).toBeUndefined();
  rmSync(join(worktree, 'coverage'), { recursive: true });
  expect(await lookUp(run)).toMatchObject({ reason: 'stale' });
});

test('an edit to a script argument outside the worktree makes the run stale', async (context) => {
  const script = join(createTempDirectory(context, { 'test.sh': 'true' }), 'test.sh');
  const run = createInPlaceHarness(context).start(['sh', script]);
  await run.done;
  writeFileSync(script, 'false');
  expect(await lookUp(run)).toEqual({ reason: 'stale', detail: script });
});

test('a check that invalidates itself three times fails as writes-files', async (context) => {
  const { start } = createInPlaceHarness(context, project);
  const failures = [];
  for (let round = 0; round < 3; round++) failures.push(await lookUp(start('echo > out.log')));
  expect(failures).toEqual(['stale', 'stale', 'writes-files'].map((reason) => ({ reason, detail: 'out.log' })));
});

test('discarding a stale run deletes the mtime-validated caches that it wrote', async (context) => {
  const { start, worktree, signal, resume } = createInPlaceHarness(context, { ...project, 'old.tsbuildinfo': '' });
  const run = start('pause; echo > new.tsbuildinfo');
  await expect.poll(() => signal('paused')).not.toBe('');
  writeFiles(worktree, { 'src/a.js': 'edit' });
  resume();
  await run.done;
  await run.discard();
  expect(['old', 'new'].map((name) => existsSync(join(worktree, `${name}.tsbuildinfo`)))).toEqual([true, false]);
});

test('a discarded run leaves no bytecode that hides a second edit with the same mtime', async (context) => {
  const python = requireProgram(context, 'python3');
  const { start, worktree } = createInPlaceHarness(context, { 'a.py': '' });
  const edit = (text: string) => {
    writeFileSync(join(worktree, 'a.py'), text);
    utimesSync(join(worktree, 'a.py'), 1e9, 1e9);
  };
  edit('print(1)');
  const job = start([python, '-c', 'import a']);
  expect(await job.done).not.toHaveProperty('failure');
  await job.discard();
  edit('print(2)');
  expect((await execa(python, ['-c', 'import a'], { cwd: worktree })).stdout).toBe('2');
});

describe('serves real tools on their first run and after an edit', () => {
  const suites = {
    npm: {
      argv: ['npm', 'test'],
      source: 'a.ts',
      files: {
        'package.json': '{"type": "module", "scripts": {"test": "tsc && vitest run --globals"}}',
        'tsconfig.json': '{"compilerOptions": {"noEmit": true, "incremental": true}, "files": ["a.ts"]}',
        'vitest.config.js': 'export default {};',
        'a.ts': 'export const a: number = 1;',
        'a.test.js': "import { a } from './a.ts'; test('a', () => expect(a).toBe(1));",
      },
    },
    pytest: {
      argv: ['pytest', '-q'],
      source: 'pkg/a.py',
      files: {
        'conftest.py': '',
        'pkg/a.py': 'a = 1',
        'tests/test_a.py': 'from pkg.a import a\ndef test_a(): assert a < 2',
      },
    },
    cargo: {
      argv: ['cargo', 'test', '--offline', '--lib'],
      source: 'src/lib.rs',
      files: {
        'Cargo.toml': '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
        'Cargo.lock':
          '# This file is automatically @generated by Cargo.\n# It is not intended for manual editing.\n' +
          'version = 3\n\n[[package]]\nname = "a"\nversion = "0.1.0"\n',
        'src/lib.rs': '#[test] fn a() { assert!(1 < 2); }',
      },
    },
    go: {
      argv: ['go', 'build', './...'],
      source: 'a.go',
      files: { 'go.mod': 'module a\n', 'a.go': 'package a\nvar A [2 - 1]int\n' },
    },
  };

  test.for(Object.entries(suites))('%s', async ([name, { argv, source, files }], context) => {
    const program = requireProgram(context, argv[0] ?? '');
    if (name === 'cargo') requireProgram(context, 'cc');
    const { start, worktree, signals } = createInPlaceHarness(context, files);
    const env = {
      PATH: `${process.env.PATH}:${getPackagePath('node_modules/.bin')}`,
      RUSTUP_HOME: process.env.RUSTUP_HOME ?? join(homedir(), '.rustup'),
      npm_config_update_notifier: 'false',
    };
    const version = await execa(program, [name === 'go' ? 'version' : '--version'], {
      env: { ...env, HOME: signals },
      reject: false,
    });
    requireTool(context, `a working ${name}`, !version.failed);
    if (name === 'npm') mkdirSync(join(worktree, 'node_modules'));

    expect(await lookUp(start(argv, { env }))).toMatchObject({ exitCode: 0 });
    writeFileSync(join(worktree, source), readFileSync(join(worktree, source), 'utf8').replace(/ 1|1 /, ' 33 '));
    expect(await lookUp(start(argv, { env }))).toMatchObject({ exitCode: expect.toBeOneOf([1, 2, 101]) });
  });
});

test('no interleaving of edits, jobs, lookups and discards serves a stale result or loses a file', async (context) => {
  const { start, worktree } = createInPlaceHarness(context, { 'package.json': '{}' });
  const shared = createTempDirectory(context);
  mkdirSync(join(worktree, 'src'));
  symlinkSync(shared, join(worktree, 'shared'));
  const paths = ['a.in', 'b.in', 'src/a.in', 'shared/a.in'];
  const script = `for pass in 1 2 3; do for f in ${paths.join(' ')}; do cat $f 2>/dev/null; echo; done
    rm -rf coverage; ${writeCachesScript}; sleep 0.01; done`;
  const model = new Map<string, string>();
  const writeModelFile = (path: string, text: string | undefined) => {
    if (text === undefined) model.delete(path);
    else model.set(path, text);
    return text === undefined ? rmSync(join(worktree, path), { force: true }) : writeFiles(worktree, { [path]: text });
  };
  const delayMs = fc.nat(90);
  const edit = fc.record({
    delayMs,
    path: fc.constantFrom(...paths),
    text: fc.constantFrom('1', '2', undefined),
    revert: fc.boolean(),
  });
  const round = fc.record({
    edits: fc.array(edit, { maxLength: 2 }),
    finalAction: fc.constantFrom('lookup', 'lookup', 'validate', 'discard'),
    delayMs,
  });
  const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
  let servedCount = 0;

  const property = fc.asyncProperty(round, async ({ edits, finalAction, delayMs }) => {
    const run = start(script);
    for (const { delayMs, path, text, revert } of edits) {
      await sleep(delayMs);
      const before = model.get(path);
      writeModelFile(path, text);
      if (revert) await sleep(15).then(() => writeModelFile(path, before));
    }
    if (finalAction !== 'lookup') await sleep(delayMs);
    if (finalAction === 'validate') await run.validate();
    if (finalAction === 'discard') await run.discard();
    const result = await lookUp(run);
    await run.discard();
    const expectedOutput = paths.map((path) => `${model.get(path) ?? ''}\n`).join('');
    if ('stdout' in result) servedCount++;
    if ('stdout' in result || (edits.length === 0 && finalAction !== 'discard'))
      expect(result).toMatchObject({ stdout: expectedOutput.repeat(3) });
    expect(
      Object.entries(readFiles(worktree))
        .filter(([path]) => paths.includes(path))
        .sort(),
    ).toEqual([...model].sort());
  });
  await fc.assert(property, { seed: 4, numRuns: Number(process.env.INTERLEAVINGS ?? 60), endOnFailure: true });
  expect(servedCount).toBeGreaterThan(0);
}, 600_000);

test('a result that takes longer to validate than to compute is served only to a waiting lookup', async (context) => {
  const { start } = createInPlaceHarness(context);
  expect(await start('echo ok', { expectedMs: 0 }).done).toMatchObject({ failure: { reason: 'slower' } });
  expect(await lookUp(start('echo ok', { expectedMs: 0 }))).toMatchObject({ stdout: 'ok\n' });
});

test('a run that was promoted from its start is still validated at the lookup', async (context) => {
  const { start, worktree } = createInPlaceHarness(context, project);
  const run = start('true');
  run.promote();
  await run.done;
  writeFiles(worktree, { 'node_modules/dep/index.js': 'edit' });
  expect(await lookUp(run)).toMatchObject({ reason: 'stale' });
});
