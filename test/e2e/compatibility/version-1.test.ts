import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { openDatabase } from '../../../src/store/database.ts';
import { createClaudeHarness } from '../../harness/claude.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { createCodexHarness } from '../../harness/codex.ts';
import { createTempDirectory } from '../../harness/files.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { startWrap } from '../../harness/mcp-client.ts';
import { startMockHttpServer } from '../../harness/mcp-server.ts';
import { requireTool } from '../../harness/requirements.ts';
import { prepareSession, runSession } from '../../harness/session.ts';
import { waitUntilReady } from '../../harness/trace.ts';
import { requireSystemIsolation } from '../../runner/overlay/harness.ts';
import { trustHooks } from '../setup/harness.ts';
import {
  fixtureDirectory,
  readClientConfig,
  readFixture,
  recordedAtMs,
  relocatePaths,
  restoreClientSetup,
  restoreCredentials,
  restoreRecentUsage,
  restoreState,
} from './fixture.ts';
import { predictSession } from './predictions.ts';

const clientHarnesses = [createClaudeHarness(), createCodexHarness()];

/** Keys whose values are human-readable text, or lists of such text. */
const textKeys = ['why', 'means', 'meaning', 'advice', 'detail', 'pattern', 'active', 'notes'];

/** Returns a matcher for `value` that checks only the types of its strings and numbers. */
function matchTypes(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(matchTypes);
  if (typeof value === 'string') return expect.any(String);
  return typeof value === 'number' ? expect.any(Number) : value;
}

/** Parses a recorded output for `toMatchObject`. Only the type is compared under `textKeys` and `variableKeys`. */
function parseExpected(json: string, variableKeys: readonly string[] = []) {
  return JSON.parse(json, (key, value) => ([...textKeys, ...variableKeys].includes(key) ? matchTypes(value) : value));
}

function readExpected(name: string, fixture: Fixture, variableKeys?: readonly string[]) {
  return parseExpected(relocatePaths(readFixture(`outputs/${name}.json`), fixture), variableKeys);
}

async function runJsonCommand(fixture: Fixture, args: readonly string[], env?: Record<string, string>) {
  const { exitCode, stdout, all } = await runSpeculate(fixture, [...args, '--json'], env);
  expect(exitCode, all).toBe(0);
  return JSON.parse(stdout);
}

/** Asserts that `wrap` prefetches after its first call, which requires the stored model of the server `standalone`. */
async function expectPrefetch(
  scope: TestContext,
  fixture: Fixture,
  tracker: ReturnType<typeof restoreState>['tracker'],
) {
  const client = startWrap(scope, ['--name', 'standalone', '--', 'tracker-mcp'], {
    fixture: { ...fixture, project: '/' },
  });
  await client.initialize();
  await client.listToolNames();
  const { items } = await client.callToolForJson('list_items');
  await expect
    .poll(tracker.listCalls)
    .toContainEqual(expect.objectContaining({ tool: 'get_item', args: { id: items[0].id } }));
  await client.close();
}

describe('the version 1 state directory', () => {
  test('gives the same stats under each filter, and again after compaction', async (context) => {
    const { fixture } = restoreState(context);
    const filters = {
      stats: [],
      'stats-workspace': ['--workspace', '/'],
      'stats-since-archive': ['--since', '2026-10-05T10:00:00Z'],
      'stats-since-log': ['--since', '2027-01-04T10:30:00Z'],
    };
    for (const flags of [[], ['--compact']]) {
      expect((await runSpeculate(fixture, ['stats', ...flags])).exitCode).toBe(0);
      for (const [name, filter] of Object.entries(filters)) {
        const expected = parseExpected(readFixture(`outputs/${name}.json`));
        expect(await runJsonCommand(fixture, ['stats', ...filter]), name).toMatchObject(expected);
      }
    }
  });

  test('lists the same model state in memory', async (context) => {
    const { fixture } = restoreState(context);
    const expected = readExpected('memory', fixture, ['bytes', 'file', 'files', 'savedAt']);
    const actual = await runJsonCommand(fixture, ['memory']);
    for (const { learned } of [expected, actual]) {
      learned.sort((left: { name: string }, right: { name: string }) => left.name.localeCompare(right.name));
    }
    expect(actual).toMatchObject(expected);
  });

  test('lists the same grants in allow --list', async (context) => {
    const { fixture } = restoreState(context);
    expect(await runJsonCommand(fixture, ['allow', '--list'])).toMatchObject(readExpected('allow', fixture));
  });

  test('does not learn an imported session twice', async (context) => {
    const { fixture } = restoreState(context);
    expect(await runJsonCommand(fixture, ['learn', '../sessions.jsonl'])).toMatchObject(readExpected('learn', fixture));
  });

  test('gives the same doctor and replay reports', async (context) => {
    await requireSystemIsolation(context);
    const { fixture } = restoreState(context);
    restoreRecentUsage(fixture);
    const machineKeys = ['speculate', 'platform', 'arch', 'node'];
    expect(await runJsonCommand(fixture, ['doctor'])).toMatchObject(readExpected('doctor', fixture, machineKeys));
    expect(await runJsonCommand(fixture, ['replay', '../sessions.jsonl'])).toMatchObject(
      readExpected('replay', fixture),
    );
  });

  const sequences: { session: Parameters<typeof predictSession>[1]; expected: object }[] = JSON.parse(
    readFixture('predictions.json'),
  );
  test.for(sequences)('gives the same predictions for $session.id', ({ session, expected }, context) => {
    const stateDirectory = createTempDirectory(context);
    cpSync(join(fixtureDirectory, 'state'), stateDirectory, { recursive: true });
    expect(predictSession(stateDirectory, session, recordedAtMs)).toEqual(expected);
    expect(predictSession(createTempDirectory(context), session, recordedAtMs)).not.toEqual(expected);
  });

  test('makes wrap prefetch after the first call of a session', async (context) => {
    const { fixture, tracker } = restoreState(context);
    await expectPrefetch(context, fixture, tracker);
  });

  test.for(['version 1 file', 'database'])(
    'prefetches despite a corrupt row key in a %s',
    async (location, context) => {
      const { fixture, tracker } = restoreState(context);
      const corruptKey = 'template\t{"tool":';
      if (location === 'database') {
        await runJsonCommand(fixture, ['memory']);
        using database = openDatabase(fixture.state, 1000);
        database.prepare("INSERT INTO model_rows SELECT id, ?, saved_at, 0, '[99]' FROM models").run(corruptKey);
      } else {
        const path = join(fixture.state, 'learning/server-507a64d09cfd17b7.json');
        const file = JSON.parse(readFileSync(path, 'utf8'));
        file.data.rows.push([corruptKey, [file.data.savedAt, 99]]);
        writeFileSync(path, JSON.stringify(file));
      }
      await expectPrefetch(context, fixture, tracker);
      const readErrors = async () => JSON.parse((await runSpeculate(fixture, ['doctor', '--json'])).stdout).problems;
      expect(await readErrors()).toContainEqual(expect.stringContaining('Skipped 1 corrupt row'));
      await runJsonCommand(fixture, ['memory', 'clear', '--all']);
      expect(await readErrors()).toEqual([]);
    },
  );

  test('makes wrap send the stored OAuth access token', async (context) => {
    const { fixture } = restoreState(context);
    const server = await startMockHttpServer(context);
    const accessToken = restoreCredentials(fixture, new URL(server.url).origin);
    const client = startWrap(context, ['--url', server.url], { fixture });
    await client.initialize();
    expect(await client.listToolNames()).toContain('list_items');
    expect(server.requests.at(-1)?.headers.authorization).toBe(`Bearer ${accessToken}`);
    await client.close();
  });
});

/** Restores the state and the setup of both clients. `env` has both clients on PATH. */
async function restoreBothClients(context: TestContext) {
  const { fixture } = restoreState(context);
  const env: Record<string, string> = {};
  let modelUrl = '';
  for (const harness of clientHarnesses) {
    requireTool(context, harness.client, harness.binary);
    const launch = await prepareSession(context, harness, fixture, {}, async () => {});
    Object.assign(env, launch.env, { PATH: [env.PATH ?? [], launch.env.PATH].flat().join(delimiter) });
    modelUrl = launch.model.url;
  }
  restoreClientSetup(fixture, modelUrl);
  // The trusted hash of the SessionStart hook covers the launcher's path, which relocation changes.
  await trustHooks(fixture, env);
  return { fixture, env, modelUrl };
}

describe('the client setup of version 1', () => {
  test('has the same status before and after sync, with the Codex hooks still trusted', async (context) => {
    await requireSystemIsolation(context);
    const { fixture, env } = await restoreBothClients(context);
    expect(await runJsonCommand(fixture, ['status'], env)).toMatchObject(readExpected('status', fixture));
    expect(await runSpeculate(fixture, ['sync'], env)).toMatchObject({ exitCode: 0 });
    expect(await runJsonCommand(fixture, ['status'], env)).toMatchObject(readExpected('status', fixture));
  });

  test('is undone by off', async (context) => {
    const { fixture, env, modelUrl } = await restoreBothClients(context);
    expect(await runSpeculate(fixture, ['off'], env)).toMatchObject({ exitCode: 0 });
    const readActual = (name: string) => readFileSync(join(fixture.home, name), 'utf8');
    const readOriginal = (name: string) => readClientConfig('home-before-on', name, fixture, modelUrl);
    for (const name of ['.claude/settings.json', '.codex/config.toml']) {
      expect(readActual(name)).toBe(readOriginal(name));
    }
    // Claude Code adds further keys to this file.
    const stateFile = '.claude/.claude.json';
    expect(JSON.parse(readActual(stateFile)).mcpServers).toEqual(JSON.parse(readOriginal(stateFile)).mcpServers);
    expect(existsSync(join(fixture.home, '.claude/plugins/cache/speculate'))).toBe(false);
    expect((await runJsonCommand(fixture, ['status'], env)).clients).toMatchObject([{ on: false }, { on: false }]);
  });

  test.for(clientHarnesses)(
    'serves a check in the first session of $client after the upgrade',
    async (harness, context) => {
      requireTool(context, harness.client, harness.binary);
      await requireSystemIsolation(context);
      const { fixture } = restoreState(context);
      const harnessWithSetup: typeof harness = {
        ...harness,
        prepare(fixture, model, options) {
          const launch = harness.prepare(fixture, model, options);
          restoreClientSetup(fixture, model.url);
          return launch;
        },
      };
      const beforeLaunch = async (env: Record<string, string>) =>
        harness.client === 'codex' && trustHooks(fixture, env);
      const session = await runSession(context, harnessWithSetup, fixture, { beforeLaunch }, async (agent) => {
        expect((await agent.mcp('tracker', 'list_items')).output).toContain('item-');
        await agent.write('value.js', '1\n');
        await agent.shell('npm test');
        await agent.write('value.js', '42\n');
        await waitUntilReady(fixture);
        expect((await agent.shell('npm test')).output).toContain('test saw 42');
      });
      expect(session.exitCode).toBe(0);
      const { checks, reads } = await runJsonCommand(fixture, ['stats', '--workspace', '.']);
      expect(checks.hits + checks.joins).toBeGreaterThan(0);
      expect(reads.hits + reads.joins + reads.misses).toBe(1);
    },
  );
});

test.for(clientHarnesses)('run $client writes every version 1 key to --json-report', async (harness, context) => {
  requireTool(context, harness.client, harness.binary);
  const { fixture } = restoreState(context);
  const { report } = await runSession(context, harness, fixture, { run: [] }, async (agent) => {
    await agent.shell('true');
  });
  const counterKeys = ['savedMs', 'hits', 'joins', 'misses', 'launched', 'wasted'];
  expect(JSON.parse(report ?? '')).toMatchObject(readExpected(`report-${harness.client}`, fixture, counterKeys));
});
