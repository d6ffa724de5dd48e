import { existsSync, readdirSync } from 'node:fs';
import { execa } from 'execa';
import { describe, expect, test } from 'vitest';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import { claudeBinary } from '../../harness/claude.ts';
import { codexBinary } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { openTerminal } from '../../harness/terminal.ts';
import { createUser, offlineCodexConfig, type User } from './harness.ts';

const createArgv = (...args: string[]): [string, ...string[]] => [
  process.execPath,
  getProgramPath('speculate'),
  ...args,
];

function installFakeClients({ fixture }: User, ...clients: string[]): void {
  for (const client of clients)
    writeFiles(fixture.root, { [`bin/${client}`]: `#!/bin/sh\necho I am ${client}; exit 3\n` });
  Object.assign(fixture.env, { SPECULATE_DISABLE: '1' });
}

describe('speculate without arguments', () => {
  test('prints how to install a client, and creates no file', async (context) => {
    const { run, fixture } = createUser(context, {}, []);
    for (const args of [[], ['on']]) {
      expect(await run(...args)).toMatchObject({
        exitCode: 1,
        stderr: expect.stringContaining('npm install -g @openai/codex'),
      });
    }
    for (const command of ['off', 'sync', 'status']) expect((await run(command)).exitCode).toBe(0);
    expect([readdirSync(fixture.home), existsSync(fixture.state)]).toEqual([[], false]);
  });

  test('launches the only installed client, or prompts for one on a terminal', async (context) => {
    const user = createUser(context, {}, []);
    installFakeClients(user, 'codex');
    expect(await user.run()).toMatchObject({ exitCode: 3, stdout: 'I am codex' });
    installFakeClients(user, 'claude');
    expect(await user.run()).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/run claude\n.*run codex/) });
    requireProgram(context, 'tmux');
    const terminal = openTerminal(context, user.fixture, { argv: createArgv(), env: user.fixture.env });
    await terminal.waitFor(/Launch which client/);
    terminal.sendKeys('Down', 'Enter');
    await terminal.waitFor(/I am codex/);
  });
});

test("one client's failure does not prevent the other's setup", async (context) => {
  requireTool(context, 'codex', codexBinary);
  const user = createUser(context, {
    '.codex/config.toml': offlineCodexConfig,
    '.claude/settings.json': '{\n"key": "hunter2" "x"',
  });
  const { exitCode, stdout, stderr } = await user.run('on');
  expect([exitCode, stdout.split('\n')[0]]).toEqual([1, 'Codex: on']);
  expect(stderr).toMatch(/Claude Code: Cannot read .*settings.json, line 2/);
  expect(stderr).not.toContain('hunter2');
});

test.for([
  ['[]', 'the top-level value must be an object'],
  ['{"enabledPlugins": []}', `"enabledPlugins" in the client's config must be an object`],
] as const)('on rejects the settings %s before changing any file', async ([text, cause], context) => {
  requireTool(context, 'claude', claudeBinary);
  const user = createUser(context, { '.claude/settings.json': text }, ['claude']);
  expect(await user.run('on')).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(cause) });
  expect([user.readFile('.claude/settings.json'), user.listFilesMentioningSpeculate()]).toEqual([text, []]);
});

test('on and auth skip a malformed server entry', async (context) => {
  requireTool(context, 'claude', claudeBinary);
  const mcpServers = {
    web: { type: 'http', url: 'http://127.0.0.1:1', headers: null },
    notes: { command: 'notes', env: null },
    docs: { command: 'docs', args: '--stdio' },
    good: { command: 'good' },
  };
  const user = createUser(context, { '.claude.json': JSON.stringify({ mcpServers }) }, ['claude']);
  const { stdout } = await user.run('on', '--wrap');
  expect(stdout.match(/wrapped.*/g)).toEqual(['wrapped      the server good']);
  expect(stdout.match(/skipped .*must be a list/g)).toHaveLength(3);
  expect((await user.run('auth')).exitCode).toBe(0);
});

test('a plugin that failed to install is not reported as active', async (context) => {
  const user = createUser(context, {}, []);
  writeFiles(user.fixture.root, { 'bin/claude': '#!/bin/sh\n[ "$1" = --version ] && echo 9.0.0\n' });
  const { all } = await user.run('on', '--no-checks');
  expect(all).toMatch(/failed +the plugin/);
  expect(all).not.toContain('Start a new session');
  const { stdout } = await user.run('status');
  expect(stdout).toMatch(/missing +the plugin/);
  expect(stdout).not.toContain('through the plugin');
});

test('output is coloured only on a terminal without NO_COLOR', async (context) => {
  const user = createUser(context, {}, []);
  const script = requireProgram(context, 'script');
  const runInTerminal = async (env: object) =>
    (
      await execa(script, ['-qc', createArgv('status').join(' '), '/dev/null'], {
        env: { ...user.fixture.env, TERM: 'xterm', ...env },
        extendEnv: false,
      })
    ).stdout;
  const outputs = [await runInTerminal({}), await runInTerminal({ NO_COLOR: '1' })];
  Object.assign(user.fixture.env, { CI: '1' });
  outputs.push((await user.run('status')).stdout);
  expect(outputs.map((text) => text.includes('\x1b['))).toEqual([true, false, false]);
});

test("run reports that a client's options go after --", async (context) => {
  const { exitCode, stderr } = await createUser(context, {}, []).run('run', 'claude', '--continue');
  expect([exitCode, stderr]).toEqual([1, expect.stringContaining('go after --')]);
});

test('completes commands, options and their values', async (context) => {
  const { run } = createUser(context, {}, []);
  expect((await run('completions', 'zsh')).stdout).toContain('#compdef speculate');
  expect((await run('complete', '--', 'st')).stdout).toMatch(/^status\t/m);
  expect((await run('complete', '--', 'on', '--client', '')).stdout).toMatch(/claude.*codex.*both/s);
});
