import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { pluginId } from '../../../src/clients/claude/protocol.ts';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import { quoteWords } from '../../../src/util/text.ts';
import type { Agent } from '../../harness/agent.ts';
import { claudeBinary, wrapClaudeBinary } from '../../harness/claude.ts';
import { createManagedSettings } from '../../harness/claude-managed.ts';
import { writeFiles } from '../../harness/files.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { listLookupResults, parseReport, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  createSessionFixture,
  createTrackerServer,
  listAndGetItems,
  listItemIds,
  runSpeculativeSession,
  warmUpPredictor,
} from '../sessions/harness.ts';
import { createClaudeSetup, createCommandHook } from './harness.ts';

const claude = createClaudeSetup();
/** Any managed setting loads the client's policy guard. */
const anyPolicy = { cleanupPeriodDays: 30 };
const modsOnlyPolicy = {
  pluginConfigs: { 'cc-plugin-sec-default@builtin': { options: { allowManagedModsOnly: true } } },
};
const sideloadPolicy = { disableSideloadFlags: true };

async function expectCheckHit(fixture: Fixture, agent: Agent): Promise<void> {
  await warmUpPredictor(agent);
  await agent.write('value.js', '2\n');
  await waitUntilReady(fixture);
  expect((await agent.shell('npm test')).output).toContain('test saw 2');
  expect(listLookupResults(fixture).at(-1)).toBe('hit');
}

test('serves checks after prompts, calls and results that name a settings file', async (context) => {
  const path = '.claude/settings.json';
  const fixture = await createSessionFixture(context, claude, { [path]: '{}', 'notes.txt': `see ${path}\n` });
  const hooks = { Stop: createCommandHook(`test -e ${path}`) };
  const options = { ...createManagedSettings(context, fixture, { hooks }), prompt: `Read ${path}` };
  const { stderr } = await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
    const args = { file_path: join(fixture.project, path) };
    expect(await agent.call({ kind: 'native', tool: 'Read', args })).toMatchObject({ failed: false });
    for (const line of [`cat ${path}`, 'cat notes.txt', 'echo CLAUDE_CONFIG_DIR', 'echo settings.json', `ls ${path}`])
      expect(await agent.shell(line)).toMatchObject({ failed: false });
    await expectCheckHit(fixture, agent);
  });
  expect(stderr).toBe('speculate: predicting checks and MCP reads (observe hooks)');
  expect(readTrace(fixture).map(({ type }) => type)).toContain('prompt');
});

test('a write whose text the guard rejects still invalidates prefetched reads', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const servers = { tracker: createTrackerServer(context, { latencyMs: 100, itemCount: 1 }).entry };
  const options = { ...createManagedSettings(context, fixture, anyPolicy), servers };
  await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
    for (let round = 0; round < 4; round++) await listAndGetItems(agent);
    await listAndGetItems(agent, () => waitUntilReady(fixture));
    expect(listLookupResults(fixture).at(-1)).toBe('hit');
    const [id] = await listItemIds(agent);
    await waitUntilReady(fixture);
    const title = 'Fix .claude/settings.json';
    await agent.mcp('tracker', 'update_item', { id, title });
    expect((await agent.mcp('tracker', 'get_item', { id })).output).toContain(title);
    await expectCheckHit(fixture, agent);
  });
});

test.for(['session', 'stateless'] as const)(
  "cancels a %s server's elicitation during a prefetch, and forwards that of the real call",
  async (era, context) => {
    const fixture = await createSessionFixture(context, claude);
    const logFile = join(fixture.root, 'elicitations.log');
    const readActions = () => (existsSync(logFile) ? readFileSync(logFile, 'utf8') : '').match(/(?<="action":")\w+/g);
    // A headless session has no dialog. This hook runs only for an elicitation that would have opened one.
    const hooks = { ElicitationResult: createCommandHook(`cat >> '${logFile}'`) };
    const id = 'item-105';
    const servers = {
      tracker: createTrackerServer(context, { protocol: era, latencyMs: 100, itemCount: 1, elicitationItemId: id })
        .entry,
    };
    const options = { ...createManagedSettings(context, fixture, { hooks }), servers };
    await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
      for (let round = 0; round < 4; round++) await listAndGetItems(agent);
      expect(await listItemIds(agent)).toEqual([id]);
      await waitUntil(fixture, () =>
        readTrace(fixture).some((entry) => entry.type === 'discard' && entry.reason === 'interactive'),
      );
      expect(readActions()).toBeNull();
      await agent.mcp('tracker', 'get_item', { id });
      expect(readActions()).toHaveLength(1);
    });
  },
);

test('allowManagedModsOnly starts the fallback, which serves reads', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const options = {
    ...createManagedSettings(context, fixture, modsOnlyPolicy),
    servers: { tracker: createTrackerServer(context).entry },
  };
  const session = await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
    for (let round = 0; round < 4; round++) await listAndGetItems(agent);
    await listAndGetItems(agent, () => waitUntilReady(fixture));
  });
  expect(parseReport(session)).toMatchObject({ fallback: 'only managed mods are allowed' });
  expect(parseReport(session).reads.hits).toBeGreaterThan(0);
});

test.for([
  ['the mod', sideloadPolicy],
  ['the fallback', { ...sideloadPolicy, ...modsOnlyPolicy }],
] as const)('disableSideloadFlags starts the client without %s, and names the remedy', async ([, policy], context) => {
  const fixture = await createSessionFixture(context, claude);
  const options = {
    ...createManagedSettings(context, fixture, policy),
    servers: { tracker: createTrackerServer(context).entry },
  };
  const session = await runSpeculativeSession(context, claude, fixture, options, async (agent) => {
    expect(await listItemIds(agent)).toHaveLength(2);
  });
  expect(session).toMatchObject({ exitCode: 0, stderr: expect.stringMatching(/disableSideloadFlags.*speculate on/) });
  expect(parseReport(session).observe.active).toBeNull();
});

test('restarts the client if a disableSideloadFlags that the launcher cannot read rejects the plugin', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const { commandPrefix: within } = createManagedSettings(context, fixture, sideloadPolicy);
  const env = wrapClaudeBinary(fixture, `exec ${quoteWords([...within, claudeBinary as string])} "$@"`);
  const session = await runSpeculativeSession(context, claude, fixture, { env }, warmUpPredictor);
  expect(session).toMatchObject({ exitCode: 0, stderr: expect.stringMatching(/disableSideloadFlags.*speculate on/) });
});

test('disableSideloadFlags uses the installed plugin', async (context) => {
  const fixture = await createSessionFixture(context, claude);
  const { commandPrefix: within } = createManagedSettings(context, fixture, sideloadPolicy);
  const [file = '', ...args] = [...within, process.execPath, getProgramPath('speculate'), 'on', '--client', 'claude'];
  const beforeLaunch = (env: Record<string, string>) =>
    execa(file, args, { cwd: fixture.project, env, extendEnv: false, stdin: 'ignore' });
  const session = await runSpeculativeSession(
    context,
    claude,
    fixture,
    { commandPrefix: within, beforeLaunch },
    (agent) => expectCheckHit(fixture, agent),
  );
  expect(session.stderr).toMatch(/^speculate: predicting checks.*using the installed plugin.*$/);
  expect(parseReport(session).checks.hits).toBe(1);
  expect(readdirSync(join(fixture.state, 'launches'))).toEqual([]);
});

test.for([
  ['--config', '--bg', sideloadPolicy],
  ['--observe off', '--tmux', sideloadPolicy],
  ['--config', '-p', { ...sideloadPolicy, ...modsOnlyPolicy }],
  ['--observe off', '-p', { ...sideloadPolicy, ...modsOnlyPolicy }],
] as const)(
  'rejects %s with %s if the installed plugin cannot receive the option',
  async ([option, clientArg, policy], context) => {
    const fixture = await createSessionFixture(context, claude);
    writeFiles(fixture.home, {
      'strict.jsonc': '{}',
      '.claude/settings.json': JSON.stringify({ enabledPlugins: { [pluginId]: true } }),
    });
    const { commandPrefix: within } = createManagedSettings(context, fixture, policy);
    const runArgs = option === '--config' ? [option, join(fixture.home, 'strict.jsonc')] : option.split(' ');
    const [file = '', ...args] = [
      ...within,
      process.execPath,
      getProgramPath('speculate'),
      'run',
      'claude',
      ...runArgs,
      '--',
      clientArg,
    ];
    const env = { ...fixture.env, ...wrapClaudeBinary(fixture, '[ "$1" = --version ] || exec echo started') };
    const result = await execa(file, args, {
      cwd: fixture.project,
      env,
      extendEnv: false,
      stdin: 'ignore',
      reject: false,
    });
    expect(result).toMatchObject({
      exitCode: 1,
      stdout: '',
      stderr: expect.stringContaining(`Cannot apply ${option}:`),
    });
  },
);

test("a project cannot re-enable hooks that the user's settings disable", async (context) => {
  const setup = createClaudeSetup({ settings: { disableAllHooks: true } });
  const fixture = await createSessionFixture(context, setup);
  writeFiles(fixture.project, { '.claude/settings.json': '{"disableAllHooks":false}' });
  const { stderr } = await runSpeculativeSession(context, setup, fixture, {}, async () => {});
  expect(stderr).toMatch(/^speculate: inactive in this session: disableAllHooks is set.*$/);
});
