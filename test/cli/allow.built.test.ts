import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa, execaSync } from 'execa';
import { describe, expect, type TestContext, test } from 'vitest';
import type { Check } from '../../src/engine/operation.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { getCommandFamily } from '../../src/shell/command-family.ts';
import { parseCheck } from '../../src/shell/shell-call.ts';
import { GrantStore } from '../../src/store/grants.ts';
import { quoteWords } from '../../src/util/text.ts';
import { createFixture, readFiles } from '../harness/fixture.ts';
import { requireProgram } from '../harness/requirements.ts';

const scripts = { test: 'node --test', lint: 'eslint .', build: 'tsc', 'test:dev': 'vitest --watch' };

function createAllowFixture(context: TestContext) {
  const fixture = createFixture(context, { 'package.json': JSON.stringify({ scripts }), 'src/a.js': '' });
  const options = { cwd: fixture.project, env: fixture.env, extendEnv: false, reject: false, input: '\n' };
  const runAllow = (...args: string[]) =>
    execa(process.execPath, [getProgramPath('speculate'), 'allow', ...args], options);
  const settings = { ...defaultSettings, state: { ...defaultSettings.state, path: fixture.state } };
  const grants = new GrantStore(settings, fixture.project);
  const createGrant = (text: string) =>
    ({ kind: 'in-place', family: getCommandFamily(parseCheck(text, fixture.project) as Check) }) as const;
  const isAllowed = (text: string) => grants.has(createGrant(text));
  return { fixture, options, settings, runAllow, grants, createGrant, isAllowed };
}

describe('speculate allow', () => {
  test('adds a revocable grant for the command family, stored per workspace outside the repository', async (context) => {
    const { fixture, settings, runAllow, isAllowed, createGrant } = createAllowFixture(context);
    const originalFiles = readFiles(fixture.project);
    expect(isAllowed('npm test')).toBe(false);
    expect(await runAllow('npm test')).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('a real run') });
    expect(['npm test', 'npm test -- src/a.test.js', 'npm run lint'].map(isAllowed)).toEqual([true, true, false]);
    expect(new GrantStore(settings, fixture.home).has(createGrant('npm test'))).toBe(false);
    expect(readFiles(fixture.project)).toEqual(originalFiles);
    expect((await runAllow('--list')).stdout).toMatch(/^npm test +you allowed/m);

    await runAllow('--remove', 'npm test -- src/a.test.js');
    expect(isAllowed('npm test')).toBe(false);
    expect(await runAllow('--remove', 'npm test')).toMatchObject({ exitCode: 1 });
  });

  test('grants each check of a command line without storing a secret', async (context) => {
    const { fixture, runAllow, isAllowed } = createAllowFixture(context);
    const commandWithSecret = 'KEY=hunter2 pytest --api-token=hunter2';
    await runAllow(`npm run lint && ${commandWithSecret} 2>&1 | tail`);
    expect(['npm run lint', commandWithSecret, 'pytest'].map(isAllowed)).toEqual([true, true, false]);
    expect(JSON.stringify(readFiles(fixture.state)) + (await runAllow('--list')).stdout).not.toContain('hunter2');
  });

  test.for([
    ['npm run build', 'is a build'],
    ['npm test && npm run build', 'is a build'],
    ['rm -rf src && npm test', 'not a test, lint or type-check'],
    ['eslint --fix .', 'not a test, lint or type-check'],
    ['npm run test:dev', 'never predicted'],
    ['', 'Name a command'],
  ] as const)('rejects "%s"', async ([line, reason], context) => {
    const { runAllow, grants } = createAllowFixture(context);
    expect(await runAllow(line)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(reason) });
    expect(grants.list()).toEqual([]);
  });

  test('lists and revokes inferred grants', async (context) => {
    const { runAllow, grants, createGrant } = createAllowFixture(context);
    await grants.add(
      { ...createGrant('npm test'), kind: 'approved-check', command: 'npm test' },
      { kind: 'approved-read', server: 'github', tool: 'get_issue', mode: 'auto' },
      { kind: 'used-server', server: 'github' },
      { kind: 'called-read', identity: 'abc', name: 'docs', tool: 'search' },
      { kind: 'check-ran' },
    );
    const listGrantNames = async () =>
      JSON.parse((await runAllow('--list', '--json')).stdout).allowed.map(({ name = '' }) => name);
    expect(await listGrantNames()).toEqual(['npm test', 'github/get_issue', 'github', 'docs/search']);
    await runAllow('--remove', 'github');
    expect(await listGrantNames()).toEqual(['npm test', 'docs/search']);
    await runAllow('--remove', '--all');
    expect(grants.list()).toEqual([{ kind: 'check-ran' }]);
  });
});

describe('GrantStore', () => {
  test.for(['{"version":1,"da', '{"version":1,"data":{"facts":[null]}}', '{"version":2}'])(
    'a file containing %s grants nothing and is not modified',
    async (text, context) => {
      const { fixture, runAllow, isAllowed, grants, createGrant } = createAllowFixture(context);
      await grants.add(createGrant('npm test'));
      const dir = join(fixture.state, 'consent');
      writeFileSync(join(dir, readdirSync(dir)[0] ?? ''), text);
      await grants.record(createGrant('npm test'));
      expect(isAllowed('npm test')).toBe(false);
      expect(await runAllow('npm test')).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(dir) });
      expect(Object.values(readFiles(dir))).toEqual([text]);
    },
  );

  test('an unwritable state directory grants nothing', async (context) => {
    const { fixture, runAllow, grants } = createAllowFixture(context);
    writeFileSync(join(fixture.state, 'consent'), '');
    await grants.record({ kind: 'check-ran' });
    expect(grants.has({ kind: 'check-ran' })).toBe(false);
    expect((await runAllow('npm test')).stderr).toContain('Cannot write');
  });

  test('concurrent writes are visible immediately and all persist', async (context) => {
    const { fixture, settings, grants } = createAllowFixture(context);
    const serverGrants = [...'abcdef'].map((server) => ({ kind: 'used-server', server }) as const);
    const pendingWrites = [grants.record({ kind: 'check-ran' })];
    expect(grants.has({ kind: 'check-ran' })).toBe(true);
    await Promise.all([
      ...pendingWrites,
      ...serverGrants.map((grant) => new GrantStore(settings, fixture.project).record(grant)),
    ]);
    expect(grants.list()).toHaveLength(7);
  });
});

describe('offerInPlace', () => {
  const launchArgs = [join(import.meta.dirname, 'offer-launch.ts')];

  test('prints the reason once and grants nothing without a terminal', async (context) => {
    const { options, isAllowed } = createAllowFixture(context);
    const firstLaunch = await execa(process.execPath, launchArgs, options);
    expect(firstLaunch.stderr).toMatch(/because this is a test.*speculate allow 'npm test'/);
    expect((await execa(process.execPath, launchArgs, options)).stderr).toBe('');
    expect(isAllowed('npm test')).toBe(false);
  });

  test.for([
    { key: 'y', allowed: true, isSaved: true },
    { key: 'Enter', allowed: false, isSaved: true },
    { key: 'C-c', allowed: false, isSaved: false },
  ])('handles $key on a terminal', async ({ key, allowed, isSaved }, context) => {
    const program = requireProgram(context, 'tmux');
    const { fixture, options, isAllowed, grants } = createAllowFixture(context);
    mkdirSync(join(fixture.root, 'tmux'));
    const runTmux = (...args: string[]) =>
      execaSync(program, ['-S', join(fixture.root, 'tmux/s'), ...args], options).stdout;
    const readScreen = () => runTmux('capture-pane', '-p');
    const line = quoteWords([process.execPath, ...launchArgs]);
    runTmux('new-session', '-d', '-x', '100', '-y', '60', `${line}; echo "exit $?"; ${line}`);
    context.onTestFinished(() => void runTmux('kill-server'));
    await expect.poll(readScreen).toContain('(y/N)');
    expect(readScreen()).toMatch(/ {2}npm test\n {2}npm run lint\n\n.*real run/);

    runTmux('send-keys', key);
    if (isSaved) {
      await expect.poll(readScreen).toContain('client started');
      runTmux('send-keys', 'hello', 'Enter');
      await expect.poll(readScreen).toContain('client read hello\nexit 0\nclient started');
    } else {
      await expect.poll(readScreen).toMatch(/exit 130.*\(y\/N\)/s);
    }
    expect(['npm test', 'npm run lint', 'npm run build'].map(isAllowed)).toEqual([allowed, allowed, false]);
    expect(grants.has({ kind: 'offer-answered' })).toBe(isSaved);
  });
});
