import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { TomlTable } from 'smol-toml';
import { describe, test } from 'vitest';
import { createHookServerEntry, hookGroups, hookServerName } from '../../../src/clients/codex/hooks.ts';
import { createShellStartup } from '../../../src/clients/codex/launch/shell-startup.ts';
import { defaultSettings } from '../../../src/engine/settings.ts';
import { formatStartupLine } from '../../../src/host/ipc/session-address.ts';
import { createWrappedCommand } from '../../../src/integration/launch/wrapping.ts';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import type { Script } from '../../harness/agent.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { codexBinary, createCodexHarness, createTrustedHooks } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture } from '../../harness/fixture.ts';
import { createMockServer } from '../../harness/mcp-server.ts';
import { requireTool } from '../../harness/requirements.ts';
import { runSession } from '../../harness/session.ts';
import { parseReport, readTrace } from '../../harness/trace.ts';
import { createCheckFixture, editAndRunCheck, readListsAndDetails, toServerEntry, warmUpPredictor } from './harness.ts';

const run: string[] = [];
const runNoOp: Script = async (agent) => void (await agent.shell('true'));

describe.concurrent('run codex', () => {
  test("trusts only Speculate's hooks, keeps the user's flags, and leaves no file", async (context) => {
    const fixture = await createCheckFixture(context);
    const createHook = (name: string) => ({ type: 'command', command: `touch ${fixture.tmp}/${name}` });
    const trusted = { PreToolUse: [{ hooks: [createHook('trusted')] }] };
    const state = await createTrustedHooks(fixture, trusted);
    const harness = createCodexHarness({
      config: { hooks: { ...trusted, Stop: [{ hooks: [createHook('saved')] }], state } },
    });
    const hookOverride = `hooks.PreToolUse=[{hooks=[{type="command",command="${createHook('flag').command}"}]}]`;
    const clientArgs = ['-c', hookOverride, '--config=shell_environment_policy={set={CUSTOM="a b"}}'];
    const readConfig = () => readFileSync(join(fixture.home, '.codex/config.toml'), 'utf8');
    let configBefore = '';
    const session = await runSession(context, harness, fixture, { run, clientArgs }, async (agent) => {
      configBefore = readConfig();
      context.expect((await agent.shell('echo "$CUSTOM"')).output).toBe('a b\n');
      await warmUpPredictor(agent);
      await editAndRunCheck(fixture, agent, 1);
    });
    context.expect(parseReport(session).checks.hits).toBe(1);
    context.expect(session.stderr).toContain("only Speculate's hooks are additionally trusted for this launch");
    context
      .expect(['trusted', 'saved', 'flag'].filter((name) => existsSync(join(fixture.tmp, name))))
      .toEqual(['trusted']);
    context.expect(readConfig()).toBe(configBefore);
    context.expect(configBefore).not.toContain('speculate');
    context.expect(readdirSync(join(fixture.state, 'sessions'))).toEqual([]);
  });

  test('serves a resumed session', async (context) => {
    const fixture = await createCheckFixture(context);
    await runSession(context, createCodexHarness(), fixture, { run }, runNoOp);
    const clientArgs = ['resume', '--last', '-c', 'hide_agent_reasoning=true'];
    const session = await runSession(context, createCodexHarness(), fixture, { run, clientArgs }, async (agent) => {
      await warmUpPredictor(agent);
      context.expect(await editAndRunCheck(fixture, agent, 1)).toBe('1\n');
    });
    context.expect(parseReport(session).checks.hits).toBe(1);
  });

  test('with hooks turned off, reports that Speculate is inactive', async (context) => {
    const fixture = await createCheckFixture(context);
    const servers = { tracker: toServerEntry(createMockServer(context, { latencyMs: 80 })) };
    const options = { run, servers, clientArgs: ['--disable', 'hooks'] };
    const session = await runSession(context, createCodexHarness(), fixture, options, (agent) =>
      readListsAndDetails(agent, 'tracker'),
    );
    context.expect(session.stderr).toContain('inactive in this session: hooks are turned off');
    context.expect(parseReport(session).observe.active).toBeNull();
  });

  test('forwards a command that starts no session, and lets Codex reject an invalid config', async (context) => {
    const fixture = createFixture(context);
    const codex = ['run', 'codex', '--codex-bin', requireTool(context, 'codex', codexBinary), '--'];
    const version = await runSpeculate(fixture, [...codex, '--version']);
    context.expect(version.stdout).toMatch(/^codex-cli /);
    context.expect(version.stderr).not.toContain('speculate');
    writeFiles(fixture.home, { '.codex/config.toml': 'model = \n' });
    const invalidConfigRun = await runSpeculate(fixture, [...codex, 'review', '--uncommitted']);
    context.expect(invalidConfigRun.stderr).toContain('speculate: inactive in this session');
    context.expect(invalidConfigRun.exitCode).toBe(1);
  });

  test('saved hooks serve a plain Codex, and report no call twice under run', async (context) => {
    const fixture = await createCheckFixture(context);
    const dir = join(fixture.state, 'startup');
    const settings = { ...defaultSettings, state: { ...defaultSettings.state, path: fixture.state } };
    const { files, set } = createShellStartup(
      dir,
      formatStartupLine(settings, 'codex-$CODEX_SESSION_ID'),
      {},
      fixture.env,
    );
    writeFiles(dir, files);
    const tracker = toServerEntry(createMockServer(context, { latencyMs: 80 }));
    const config = {
      hooks: { ...hookGroups, state: await createTrustedHooks(fixture, hookGroups as TomlTable) },
      shell_environment_policy: { set },
      mcp_servers: {
        [hookServerName]: createHookServerEntry([process.execPath, getProgramPath('codex-hooks')]),
        tracker: {
          ...createWrappedCommand('tracker', tracker, [process.execPath, getProgramPath('speculate')]),
          env_vars: ['SPECULATE_STATE_DIR'],
          required: true,
        },
      },
    };
    const harness = createCodexHarness({ config: config as TomlTable });
    const countEntries = (type: string) => readTrace(fixture).filter((entry) => entry.type === type).length;
    await runSession(context, harness, fixture, {}, async (agent) => {
      await warmUpPredictor(agent);
      await editAndRunCheck(fixture, agent, 1);
      await readListsAndDetails(agent, 'tracker');
    });
    const served = readTrace(fixture).flatMap((entry) => (/hit|join/.test(entry.type) && 'job' in entry ? entry : []));
    context.expect(served).toMatchObject([{ work: { kind: 'check' } }, ...served.slice(1).map(() => ({}))]);
    context.expect(served.length).toBeGreaterThan(1);
    context.expect(readdirSync(join(fixture.state, 'traces'))).toHaveLength(1);

    const callCountBefore = countEntries('call');
    await runSession(context, harness, fixture, { run }, async (agent) => {
      await agent.mcp('tracker', 'get_item', { id: 'a' });
      await runNoOp(agent);
    });
    context.expect(countEntries('call') - callCountBefore).toBe(2);
  });
});
