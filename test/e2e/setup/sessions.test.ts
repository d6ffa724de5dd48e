import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { describe, expect, type TestContext, test } from 'vitest';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import type { Agent } from '../../harness/agent.ts';
import { createClaudeHarness, fakeOldVersionScript, wrapClaudeBinary } from '../../harness/claude.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { writeFiles } from '../../harness/files.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { type LoggedCall, startMockHttpServer } from '../../harness/mcp-server.ts';
import { readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  bashSetups,
  type ClientSetup,
  createSessionFixture,
  createTrackerServer,
  readTestLog,
  runSpeculativeSession,
  warmUpPredictor,
} from '../sessions/harness.ts';
import { listFixtureProcesses } from '../sessions/processes.ts';
import { copyPackage, trustHooks } from './harness.ts';

const mockOptions = { latencyMs: 100, itemCount: 1 };
const rules = [{ trigger: 'list_items', tool: 'get_item', args: { id: '$result.items[0].id' } }];

async function createSetupFixture(context: TestContext, setup: ClientSetup) {
  const fixture = await createSessionFixture(context, setup);
  const config = { checks: { lowPriority: false }, reads: { rules } };
  writeFiles(fixture.home, { '.config/speculate/config.jsonc': JSON.stringify(config) });
  const [local, web] = [createTrackerServer(context, mockOptions), await startMockHttpServer(context, mockOptions)];
  const turnOn = async (env: Record<string, string>, flags: string[] = [], program = getProgramPath('speculate')) => {
    const args = [program, 'on', '--client', setup.harness.client, ...flags];
    await execa(process.execPath, args, { cwd: fixture.project, env, extendEnv: false });
    if (setup.harness.client === 'codex') await trustHooks(fixture, env);
  };
  return { fixture, local, web, turnOn, servers: { tracker: local.entry, web: { url: web.url } } };
}

/** Lists the items, awaits `think`, and reads the first item. */
async function readItem(agent: Agent, server: string, think = async () => {}): Promise<string> {
  const id = (await agent.mcp(server, 'list_items')).output.match(/item-\d+/)?.[0];
  await think();
  return (await agent.mcp(server, 'get_item', { id })).output;
}

/** Reads twice, because a server is prefetched from only after it has been used. */
async function readPrefetchedItem(
  agent: Agent,
  server: string,
  fixture: Fixture,
  listCalls: () => LoggedCall[],
): Promise<void> {
  await readItem(agent, server);
  await readItem(agent, server, () => waitUntil(fixture, () => listReadIds(listCalls()).length > 1));
}

async function runPredictedCheck(agent: Agent, fixture: Fixture): Promise<void> {
  await warmUpPredictor(agent);
  await agent.write('value.js', '42\n');
  await waitUntilReady(fixture);
  expect((await agent.shell('npm test')).output).toContain('test saw 42');
}

const listReadIds = (calls: LoggedCall[]) => calls.flatMap(({ tool, args }) => (tool === 'get_item' ? [args.id] : []));

/** Returns the servers and commands for which a call was served. */
function listServedTargets(fixture: Fixture): string[] {
  const operations = readTrace(fixture).flatMap((entry) =>
    entry.type === 'hit' || entry.type === 'join' ? entry.work : [],
  );
  return [
    ...new Set(operations.map((operation) => (operation.kind === 'read' ? operation.server : operation.command))),
  ];
}

describe.for(bashSetups)('after on, $title', (setup) => {
  test.for(['directly', 'by run'])(
    'serves each check and read once when launched %s',
    async (launchMethod, context) => {
      const run = launchMethod === 'by run' ? [] : undefined;
      const { fixture, local, web, turnOn, servers } = await createSetupFixture(context, setup);
      await runSpeculativeSession(
        context,
        setup,
        fixture,
        { run, servers, beforeLaunch: (env) => turnOn(env) },
        async (agent) => {
          await readPrefetchedItem(agent, 'tracker', fixture, local.listCalls);
          await readPrefetchedItem(agent, 'web', fixture, web.listCalls);
          await runPredictedCheck(agent, fixture);
        },
      );
      expect(listServedTargets(fixture)).toEqual(['tracker', 'web', 'npm test']);
      expect(readTestLog(fixture)).toEqual(['1', '42']);
      for (const { listCalls } of [local, web]) expect(listReadIds(listCalls())).toEqual(['item-101', 'item-102']);
      expect(readTrace(fixture).filter(({ type }) => type === 'prompt')).toHaveLength(1);
    },
  );

  test('the client still works after the package is deleted', async (context) => {
    const { fixture, turnOn, servers } = await createSetupFixture(context, setup);
    const beforeLaunch = async (env: Record<string, string>) => {
      await turnOn(env, ['--wrap'], copyPackage(join(fixture.root, 'package')));
      rmSync(join(fixture.root, 'package'), { recursive: true });
    };
    const session = await runSpeculativeSession(
      context,
      setup,
      fixture,
      { run: undefined, servers, beforeLaunch },
      async (agent) => {
        for (const server of ['tracker', 'web']) expect(await readItem(agent, server)).toContain('item-');
        expect((await agent.shell('echo fine')).output.trim()).toBe('fine');
      },
    );
    expect(session.exitCode).toBe(0);
    expect(session.stdout + session.stderr).not.toMatch(/fail|error/i);
    expect(readTrace(fixture)).toEqual([]);
  });

  test('the launcher finds the package and Node after they have moved', async (context) => {
    const { fixture, web, turnOn, servers } = await createSetupFixture(context, setup);
    const bin = join(fixture.root, 'new-bin');
    mkdirSync(bin);
    symlinkSync(getProgramPath('speculate'), join(bin, 'speculate'));
    fixture.env.PATH = `${bin}:${fixture.env.PATH}`;
    let launcher = '';
    const beforeLaunch = async (env: Record<string, string>) => {
      await turnOn(env, [], copyPackage(join(fixture.root, 'old')));
      rmSync(join(fixture.root, 'old'), { recursive: true });
      launcher = join(
        fixture.state,
        'installed',
        readdirSync(join(fixture.state, 'installed'))[0] as string,
        'launch.sh',
      );
      writeFileSync(launcher, readFileSync(launcher, 'utf8').replace(process.execPath, '/uninstalled/node'));
    };
    await runSpeculativeSession(context, setup, fixture, { run: undefined, servers, beforeLaunch }, async (agent) => {
      await readPrefetchedItem(agent, 'web', fixture, web.listCalls);
      // The session-start hook has run `sync`.
      await expect.poll(() => readFileSync(launcher, 'utf8')).not.toContain('/uninstalled/');
    });
    expect(listServedTargets(fixture)).toEqual(['web']);
  });
});

test('without mods, a wrapper serves reads until a shell command invalidates them', async (context) => {
  const setup = { harness: createClaudeHarness(), shell: 'bash' } as const;
  const { fixture, local, turnOn, servers } = await createSetupFixture(context, setup);
  const env = wrapClaudeBinary(fixture, fakeOldVersionScript);
  await runSpeculativeSession(
    context,
    setup,
    fixture,
    { run: undefined, servers, env, beforeLaunch: turnOn },
    async (agent) => {
      // The first call starts the host, which predicts a tool only after observing a call of it.
      await readItem(agent, 'tracker');
      await waitUntil(fixture, () =>
        readdirSync(fixture.state, { recursive: true }).some((name) => /^sessions.claude-/.test(`${name}`)),
      );
      while (listServedTargets(fixture).length === 0) await readItem(agent, 'tracker');
      const output = await readItem(agent, 'tracker', async () => {
        await waitUntilReady(fixture);
        await agent.shell('git push');
      });
      expect(listReadIds(local.listCalls()).filter((id) => output.includes(`About ${id}`)).length).toBeGreaterThan(1);
    },
  );
  expect(readTrace(fixture)).toContainEqual(expect.objectContaining({ type: 'discard', reason: 'write' }));
  await expect.poll(() => listFixtureProcesses(fixture)).toEqual([]);
});

test.for(bashSetups)(
  "a wrapper prefetches nothing while $title does not run Speculate's hooks",
  async (setup, context) => {
    const { fixture, local, servers } = await createSetupFixture(context, setup);
    const beforeLaunch = (env: Record<string, string>) =>
      runSpeculate(fixture, ['on', '--wrap', '--client', setup.harness.client], env);
    // Codex runs no hook until the user trusts it.
    const clientArgs = setup.harness.client === 'claude' ? ['--settings', '{"disableAllHooks":true}'] : [];
    await runSpeculativeSession(
      context,
      setup,
      fixture,
      { run: undefined, servers, clientArgs, beforeLaunch },
      async (agent) => {
        for (let round = 0; round < 3; round++) await readItem(agent, 'tracker');
        expect(JSON.stringify(listFixtureProcesses(fixture))).toContain('--name=tracker');
      },
    );
    expect(listReadIds(local.listCalls())).toHaveLength(3);
    expect(readTrace(fixture)).toEqual([]);
  },
);
