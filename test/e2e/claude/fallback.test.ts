import { execSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import type { Agent, Script } from '../../harness/agent.ts';
import { claudeBinary, createClaudeHarness, fakeOldVersionScript, wrapClaudeBinary } from '../../harness/claude.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture, type Fixture, readFiles } from '../../harness/fixture.ts';
import { startMockHttpServer } from '../../harness/mcp-server.ts';
import { requireTool } from '../../harness/requirements.ts';
import { runSession, type SessionOptions } from '../../harness/session.ts';
import { listLiveJobs, parseReport, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import { createTrackerServer, listAndGetItems, listItemIds } from '../sessions/harness.ts';
import { listFixtureProcesses } from '../sessions/processes.ts';
import { createCommandHook } from './harness.ts';

const oldVersionReason = 'Claude Code 2.1.200 is older than 2.1.336';

function createClaudeFixture(context: TestContext): Fixture {
  requireTool(context, 'claude', claudeBinary);
  return createFixture(context);
}

/** Runs the real client through a script that first runs `prelude`. The default reports a version without mods. */
function runFallbackSession(
  context: TestContext,
  fixture: Fixture,
  options: SessionOptions,
  script: Script,
  prelude = fakeOldVersionScript,
) {
  const env = { ...wrapClaudeBinary(fixture, prelude), ...options.env };
  return runSession(context, createClaudeHarness(), fixture, { run: [], ...options, env }, script);
}

async function warmUpReads(agent: Agent): Promise<void> {
  for (let round = 1; round < 5; round++) await listAndGetItems(agent);
}

const countTraceEntries = (fixture: Fixture, entryType: string) =>
  readTrace(fixture).filter(({ type }) => type === entryType).length;

test('invalidates a prefetch on a command, an edit, a prompt or a call to an unwrapped server', async (context) => {
  const fixture = createClaudeFixture(context);
  const { entry, listCalls } = createTrackerServer(context, { latencyMs: 100, itemCount: 1 });
  const servers = { tracker: entry, native: createTrackerServer(context).entry };
  writeFiles(fixture.home, { '.config/speculate/config.jsonc': '{ "servers": { "native": { "mode": "off" } } }' });
  const session = await runFallbackSession(context, fixture, { servers }, async (agent) => {
    const countRequestsAround = async (interveningAction: () => Promise<unknown>) => {
      // Without these hits, the wasted prefetches would disable prefetching.
      for (let round = 0; round < 2; round++) await listAndGetItems(agent);
      const [id] = await listItemIds(agent);
      const countRequests = () => listCalls().filter(({ tool, args }) => tool === 'get_item' && args.id === id).length;
      await waitUntil(fixture, () => countRequests() && listLiveJobs(fixture).every(({ ready }) => ready));
      await interveningAction();
      await agent.mcp('tracker', 'get_item', { id });
      return countRequests();
    };
    await warmUpReads(agent);
    expect(await countRequestsAround(() => agent.shell('ls'))).toBe(1);
    expect(await countRequestsAround(() => agent.shell('echo 1 > value.js; false'))).toBeGreaterThan(1);
    expect(await countRequestsAround(() => agent.write('other.js', '1\n'))).toBeGreaterThan(1);
    expect(await countRequestsAround(() => agent.mcp('native', 'list_items'))).toBeGreaterThan(1);
    expect(await countRequestsAround(async () => firePromptHook(fixture))).toBeGreaterThan(1);
  });
  expect(session.stderr).toBe(
    `speculate: predicting MCP reads (observe hooks); no checks: ${oldVersionReason}, so hooks and wrappers replace the mod`,
  );
  const report = parseReport(session);
  expect(report).toMatchObject({ observe: { active: 'hooks' }, fallback: oldVersionReason });
  expect(report.reads.hits).toBeGreaterThan(0);
  expect(countTraceEntries(fixture, 'prompt')).toBe(2);
});

/** A headless session has one prompt, so this function runs the launch's hook for a second prompt. */
function firePromptHook(fixture: Fixture): void {
  const [, text = ''] =
    Object.entries(readFiles(join(fixture.state, 'launches'))).find(([path]) => path.endsWith('hooks.json')) ?? [];
  const input = JSON.stringify({ hook_event_name: 'UserPromptSubmit', cwd: fixture.project, prompt: 'go on' });
  execSync(JSON.parse(text).hooks.UserPromptSubmit[0].hooks[0].command, { input, env: fixture.env });
}

test('prefetches no tool that a rule denies or asks about, that no rule allows, or that a hook matches', async (context) => {
  const fixture = createClaudeFixture(context);
  const { entry, listCalls } = createTrackerServer(context, { latencyMs: 100, itemCount: 1 });
  const tool = 'mcp__tracker__get_item';
  const userSettingsPath = join(fixture.home, '.claude/settings.json');
  const servers = { tracker: entry };
  const countPrefetches = async (agent: Agent) => {
    const previousCallCount = listCalls().length;
    const [id] = await listItemIds(agent);
    await listItemIds(agent);
    await waitUntil(fixture, () => listLiveJobs(fixture).every(({ ready }) => ready));
    return {
      id,
      prefetchCount: listCalls()
        .slice(previousCallCount)
        .filter(({ args }) => args.id === id).length,
    };
  };
  await runFallbackSession(context, fixture, { servers }, async (agent) => {
    await warmUpReads(agent);
    await listAndGetItems(agent, () => waitUntilReady(fixture));
    const allow = ['mcp__tracker'];
    for (const settings of [
      { permissions: { allow, ask: [tool] } },
      { permissions: { allow, deny: ['mcp__tracker__get_*'] } },
      { permissions: { allow: ['mcp__tracker__list_items'] } },
      { permissions: { allow }, hooks: { PreToolUse: createCommandHook('true', tool) } },
    ]) {
      writeFileSync(userSettingsPath, JSON.stringify(settings));
      expect(await countPrefetches(agent), JSON.stringify(settings)).toMatchObject({ prefetchCount: 0 });
      // Shows that the settings blocked the prefetch, and not the predictor.
      writeFileSync(userSettingsPath, JSON.stringify({ permissions: { allow } }));
      for (let round = 0; round < 2; round++) await listAndGetItems(agent);
      await listAndGetItems(agent, () => waitUntilReady(fixture));
    }
  });
  const clientArgs = ['--settings', JSON.stringify({ permissions: { ask: [tool] } })];
  await runFallbackSession(context, fixture, { servers, clientArgs }, async (agent) => {
    const { id } = await countPrefetches(agent);
    expect((await agent.mcp('tracker', 'get_item', { id })).failed).toBe(true);
    expect(await countPrefetches(agent)).toMatchObject({ prefetchCount: 0 });
  });
});

test('wraps only the servers that a plain session certainly starts, and starts no other', async (context) => {
  const fixture = createClaudeFixture(context);
  const { entry } = createTrackerServer(context);
  const logFile = join(fixture.root, 'started');
  const createServerEntry = (label: string) => ({
    command: 'sh',
    args: [
      '-c',
      `[ "$SPECULATE_SESSION" ] && suffix=-wrapped; echo ${label}$suffix >> "$LOG"; exec "$@"`,
      'sh',
      entry.command,
      ...entry.args,
    ],
    env: { LOG: logFile },
  });
  const createServerEntries = (...names: string[]) =>
    Object.fromEntries(names.map((name) => [name, createServerEntry(name)]));
  const settings = { enabledMcpjsonServers: ['approved', 'disabled'], disabledMcpjsonServers: ['rejected'] };
  writeFiles(fixture.project, {
    '.mcp.json': JSON.stringify({ mcpServers: createServerEntries('approved', 'pending', 'rejected', 'disabled') }),
    '.claude/settings.local.json': JSON.stringify(settings),
    'servers.json': JSON.stringify({ mcpServers: { shadowed: createServerEntry('given') } }),
  });
  const listStartedServers = async (...extraArgs: string[]) => {
    writeFileSync(logFile, '');
    const clientArgs = [
      '--settings',
      '{"disabledMcpjsonServers":["disabled"]}',
      ...extraArgs,
      '--mcp-config',
      'servers.json',
    ];
    await runFallbackSession(
      context,
      fixture,
      { servers: createServerEntries('user', 'shadowed'), clientArgs },
      async () => {},
    );
    return [...new Set(readFileSync(logFile, 'utf8').trim().split('\n'))].sort();
  };
  // In headless mode the client starts a pending server.
  expect(await listStartedServers()).toEqual(['approved-wrapped', 'given-wrapped', 'pending', 'user-wrapped']);
  expect(await listStartedServers('--strict-mcp-config')).toEqual(['given-wrapped']);
  expect(await listStartedServers('--setting-sources', 'local')).toEqual(['given-wrapped']);
});

test("preserves the user's settings, and writes no secret to a command line or persistent file", async (context) => {
  const fixture = createClaudeFixture(context);
  const remote = await startMockHttpServer(context);
  const headers = { Authorization: 'Bearer secret-1', 'X-Key': `\${KEY}` };
  const servers = {
    remote: { url: remote.url, headers },
    tracker: { ...createTrackerServer(context).entry, env: { TOKEN: 'secret-2' } },
  };
  const clientArgs = ['--settings', JSON.stringify({ env: { USER_VALUE: 'kept' } })];
  const launchesDir = join(fixture.state, 'launches');
  const { stderr } = await runFallbackSession(
    context,
    fixture,
    { servers, clientArgs, env: { KEY: 'secret-3' } },
    async (agent) => {
      expect((await agent.shell('echo $USER_VALUE')).output).toBe('kept');
      expect((await agent.mcp('remote', 'list_items')).failed).toBe(false);
      expect(remote.requests.at(-1)?.headers).toMatchObject({ authorization: 'Bearer secret-1', 'x-key': 'secret-3' });
      const processList = JSON.stringify(listFixtureProcesses(fixture));
      expect(processList).toContain('--remote-from-env');
      expect(processList).not.toContain('secret-');
    },
  );
  expect(readdirSync(launchesDir)).toEqual([]);
  expect(JSON.stringify([stderr, readFiles(fixture.state), readFiles(fixture.tmp)])).not.toContain('secret-');
  await expect.poll(() => listFixtureProcesses(fixture)).toEqual([]);
});

test("removes the servers' entries when the launcher is killed", async (context) => {
  const fixture = createClaudeFixture(context);
  const launchesDir = join(fixture.state, 'launches');
  await runFallbackSession(context, fixture, { servers: { tracker: createTrackerServer(context).entry } }, async () => {
    process.kill(Number.parseInt(readdirSync(launchesDir)[0] ?? '', 10), 'SIGKILL');
    await waitUntil(fixture, () => readdirSync(launchesDir).length === 0);
  });
  expect(readdirSync(launchesDir)).toEqual([]);
});

test.for([
  ['--bare is given', ['--bare']],
  ['--safe-mode is given', ['--safe-mode']],
  ['disableAllHooks is set', ['--settings', '{"disableAllHooks":true}']],
] as const)('reports an inactive session at launch if %s', async ([reason, clientArgs], context) => {
  const session = await runFallbackSession(context, createClaudeFixture(context), { clientArgs }, async () => {}, '');
  expect(session.stderr).toBe(
    `speculate: inactive in this session: ${reason}, so Claude Code runs none of Speculate's hooks`,
  );
  expect(parseReport(session).observe.active).toBeNull();
});

test.for([
  ["did not load Speculate's mod", ''],
  ["ran none of Speculate's hooks", fakeOldVersionScript],
] as const)('reports after the session that the client %s', async ([reason, prelude], context) => {
  const servers = { tracker: createTrackerServer(context).entry };
  const hiddenPolicy = `${prelude}\nset -- --settings '{"disableAllHooks":true}' "$@"`;
  const session = await runFallbackSession(
    context,
    createClaudeFixture(context),
    { servers },
    async () => {},
    hiddenPolicy,
  );
  expect(session.stderr).toContain(`speculate: was inactive in this session: Claude Code ${reason}`);
  expect(parseReport(session).observe.active).toBeNull();
});
