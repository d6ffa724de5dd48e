import { mkdtempSync, readdirSync, readFileSync, rmSync, utimesSync } from 'node:fs';
import { cp } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { ModelStore } from '../../../src/store/model-store.ts';
import type { ClaudeModelServer } from '../../harness/claude-model.ts';
import { createSettings } from '../../harness/recorded-session.ts';
import { prepareSession } from '../../harness/session.ts';
import { findHostPid, listLookupResults, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  createSessionFixture,
  createTrackerServer,
  readTestLog,
  runSpeculativeSession,
  warmUpPredictor,
} from '../sessions/harness.ts';
import { listFixtureProcesses } from '../sessions/processes.ts';
import { createClaudeSetup, createCommandHook, killFixtureProcesses } from './harness.ts';

const claude = createClaudeSetup();

test("preserves the model's request, the shell's environment and the user's settings", async (context) => {
  const observations = [];
  for (const run of [undefined, []]) {
    const fixture = await createSessionFixture(context, claude);
    const hooks = { PostToolUse: createCommandHook(`echo fired >> '${fixture.root}/hook.log'`, 'Bash') };
    const clientArgs = ['--settings', JSON.stringify({ env: { USER_VALUE: 'kept' }, hooks })];
    const launch = await prepareSession(context, claude.harness, fixture, { run, clientArgs }, async (agent) => {
      expect((await agent.shell('echo $USER_VALUE; env | cut -d= -f1 | sort')).output).toMatch(/^kept/);
    });
    const [file, ...args] = launch.argv;
    await execa(file, args, { cwd: fixture.project, env: launch.env, extendEnv: false, stdin: 'ignore' });
    const tools = (launch.model as ClaudeModelServer).latestRequest?.tools?.map(({ name }) => name);
    observations.push([
      launch.conversation.outcome,
      launch.conversation.agent.results,
      tools,
      readFileSync(join(fixture.root, 'hook.log'), 'utf8'),
    ]);
  }
  expect(observations[1]).toEqual(observations[0]);
  expect(observations[0]?.at(-1)).toBe('fired\n');
});

test("forwards the client's exit code, and arguments that start no session", async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const { argv, env } = await prepareSession(context, claude.harness, fixture, { run: [] }, async () => {});
  const [file = '', ...launcherArgs] = argv.slice(0, argv.indexOf('--') + 1);
  const runLauncher = (...args: string[]) =>
    execa(file, [...launcherArgs, ...args], {
      cwd: fixture.project,
      env,
      extendEnv: false,
      stdin: 'ignore',
      reject: false,
    });
  expect(await runLauncher('--version')).toMatchObject({ exitCode: 0, stdout: /Claude Code/, stderr: '' });
  expect(await runLauncher('-p', '--no-such-flag')).toMatchObject({ exitCode: 1, stderr: /unknown option/ });
});

test('does nothing under SPECULATE_DISABLE', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const { stderr } = await runSpeculativeSession(
    context,
    claude,
    fixture,
    { env: { SPECULATE_DISABLE: '1' } },
    warmUpPredictor,
  );
  expect([stderr, readdirSync(fixture.state)]).toEqual(['', []]);
});

test('prints one line, and leaves no process or launch file', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const { stderr } = await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    await warmUpPredictor(agent);
    await agent.write('value.js', '2\n');
  });
  expect(stderr).toBe('speculate: predicting checks and MCP reads (observe hooks)');
  await expect.poll(() => listFixtureProcesses(fixture)).toEqual([]);
  expect(['launches', 'sessions'].flatMap((name) => readdirSync(join(fixture.state, name)))).toEqual([]);
});

test('serves a program from a virtual environment that the shell line activates', async (context) => {
  const venv = {
    '.venv/bin/activate': 'export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH\n',
    '.venv/bin/mypy': '#!/bin/sh\nsleep 0.3; echo "$VIRTUAL_ENV"; cat value.js\n',
  };
  const fixture = await createSessionFixture(context, claude, venv);
  await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    for (const value of [1, 2]) {
      await agent.write('value.js', `${value}\n`);
      if (value === 2) await waitUntilReady(fixture);
      const { output } = await agent.shell('source .venv/bin/activate && mypy .');
      expect(output).toBe(`${fixture.project}/.venv\n${value}`);
    }
  });
  expect(listLookupResults(fixture).at(-1)).toBe('hit');
});

test("serves a later session's first check, with the PATH that the client sets", async (context) => {
  const fixture = await createSessionFixture(context, claude);
  // The client does not modify PATH if its config is in a temporary directory, as a fixture is and a checkout may be.
  const configDir = mkdtempSync(join(userInfo().homedir, '.speculate test-'));
  context.onTestFinished(() => rmSync(configDir, { recursive: true, force: true, maxRetries: 5 }));
  const beforeLaunch = () => cp(join(fixture.home, '.claude'), configDir, { recursive: true });
  const options = { env: { CLAUDE_CONFIG_DIR: configDir }, beforeLaunch };
  await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
    expect((await agent.shell('echo "$PATH"')).output).toContain('/rm-guard/');
    await warmUpPredictor(agent);
  });
  await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
    await agent.write('value.js', '2\n');
    await waitUntilReady(fixture);
    await agent.shell('npm test');
  });
  expect([listLookupResults(fixture).at(-1), readTestLog(fixture)]).toEqual(['hit', ['1', '2']]);
});

test('serves a --bg session, and removes its plugin once the lease has expired', async (context) => {
  // By default a background session may edit only a separate worktree.
  const claude = createClaudeSetup({ settings: { worktree: { bgIsolation: 'none' } } });
  const fixture = await createSessionFixture(context, claude);
  context.onTestFinished(() => killFixtureProcesses(fixture));
  const options = { run: [], interactive: true, clientArgs: ['--bg'] };
  const { argv, env, conversation } = await prepareSession(context, claude.harness, fixture, options, async (agent) => {
    await warmUpPredictor(agent);
    await agent.write('value.js', '2\n');
    await waitUntilReady(fixture);
    await agent.shell('npm test');
  });
  const [file, ...args] = argv;
  const { stderr } = await execa(file, args, { cwd: fixture.project, env, extendEnv: false, stdin: 'ignore' });
  expect(stderr).not.toContain('inactive');
  await waitUntil(fixture, () => conversation.outcome);
  expect(listLookupResults(fixture).at(-1)).toBe('hit');
  await killFixtureProcesses(fixture);

  const launchesDir = join(fixture.state, 'launches');
  await runSpeculativeSession(context, claude, fixture, {}, async () => {});
  const [name = '', ...otherNames] = readdirSync(launchesDir);
  expect(otherNames).toEqual([]);
  const eightDaysAgo = new Date(Date.now() - 8 * 24 * 60 * 60_000);
  utimesSync(join(launchesDir, name, 'counters.json'), eightDaysAgo, eightDaysAgo);
  await runSpeculativeSession(context, claude, fixture, {}, async () => {});
  expect(readdirSync(launchesDir)).toEqual([]);
});

test('runs the real call if the sidecar hangs', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    await warmUpPredictor(agent);
    await agent.write('value.js', '2\n');
    await waitUntilReady(fixture);
    process.kill(findHostPid(fixture), 'SIGSTOP');
    expect((await agent.shell('npm test')).output).toContain('test saw 2');
    process.kill(findHostPid(fixture), 'SIGCONT');
  });
  expect(readTestLog(fixture)).toEqual(['1', '2']);
  expect(readTrace(fixture).map(({ type }) => type)).not.toContain('hit');
});

test("stores no model for Speculate's tools", async (context) => {
  const fixture = await createSessionFixture(context, claude);
  await runSpeculativeSession(
    context,
    claude,
    fixture,
    { servers: { tracker: createTrackerServer(context).entry } },
    async (agent) => {
      await agent.mcp('tracker', 'list_items');
      await agent.mcp('speculate', 'stats');
    },
  );
  const storedModels = new ModelStore(createSettings(fixture.state)).listModels().models;
  expect(storedModels.filter(({ kind }) => kind === 'server').map(({ name }) => name)).toEqual(['tracker']);
});
