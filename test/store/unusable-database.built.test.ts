import { chmodSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, type TestContext, test } from 'vitest';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { getDatabasePath, openDatabase } from '../../src/store/database.ts';
import { writeFiles } from '../harness/files.ts';
import { createFixture } from '../harness/fixture.ts';
import { StdioClient } from '../harness/mcp-client.ts';
import { createMockServer } from '../harness/mcp-server.ts';
import { createCheck, RecordedSession } from '../harness/recorded-session.ts';
import { requireProgram } from '../harness/requirements.ts';

/** Creates a user with one recorded hit. `launcher` is a prefix of every command line. */
function createUser(context: TestContext, launcher: readonly string[] = []) {
  const fixture = createFixture(context);
  new RecordedSession(fixture.state).recordServed(createCheck(['npm', 'test']), 100).end();
  const command = [...launcher, process.execPath, getProgramPath('speculate')];
  const options = { cwd: fixture.project, env: fixture.env, extendEnv: false, reject: false };
  const runJson = async (...args: string[]) =>
    JSON.parse((await execa(command[0] as string, [...command.slice(1), ...args, '--json'], options)).stdout);
  const expectPrefetch = async () => {
    const server = createMockServer(context, { latencyMs: 150, itemCount: 1 });
    const rules = [{ trigger: 'list_items', tool: 'get_item', args: { id: '$result.items[0].id' } }];
    writeFiles(fixture.root, { 'config.jsonc': JSON.stringify({ reads: { rules, minLatencyMs: 0 } }) });
    const args = ['wrap', '--config', join(fixture.root, 'config.jsonc'), '--name', 'tracker', '--', ...server.command];
    const client = new StdioClient(context, [...command, ...args], fixture);
    await client.initialize();
    await client.listToolNames();
    // `wrap` prefetches only a tool that the agent has called.
    await client.callToolForJson('get_item', { id: 'first' });
    const { items } = await client.callToolForJson('list_items');
    await expect.poll(server.listCalls).toHaveLength(3);
    expect(await client.callToolForJson('get_item', { id: items[0].id })).toMatchObject({ id: items[0].id });
    await client.close();
    expect(server.listCalls()).toHaveLength(3);
  };
  return { stateDir: fixture.state, runJson, expectPrefetch };
}

function executeSql(stateDir: string, sql: string): void {
  using database = openDatabase(stateDir, 0);
  database.exec(sql);
}

const corruptions: Record<string, (stateDir: string) => void> = {
  'no SQLite header': (stateDir) => writeFileSync(getDatabasePath(stateDir), 'garbage'.repeat(1000)),
  'overwritten pages': (stateDir) =>
    writeFileSync(getDatabasePath(stateDir), readFileSync(getDatabasePath(stateDir)).fill(7, 4096)),
  'a newer user_version': (stateDir) => executeSql(stateDir, 'PRAGMA user_version = 99'),
  'a missing table': (stateDir) => executeSql(stateDir, 'DROP TABLE daily_usage'),
};

test.for(Object.keys(corruptions))('a database with %s is bypassed, reported and cleared', async (name, context) => {
  const { stateDir, runJson, expectPrefetch } = createUser(context);
  corruptions[name]?.(stateDir);
  await expectPrefetch();
  expect((await runJson('doctor')).problems).toContainEqual(expect.stringContaining(getDatabasePath(stateDir)));
  await runJson('memory', 'clear', '--all');
  new RecordedSession(stateDir).recordServed(createCheck(['npm', 'test']), 7).end();
  expect(await runJson('stats')).toMatchObject({ savedMs: 7, problems: [] });
  expect((await runJson('memory')).problems).toEqual([]);
});

test('a read-only state directory is bypassed and reported', async (context) => {
  if (process.platform === 'win32') context.skip('needs POSIX file modes');
  // File modes apply to root only without this capability.
  const launcher = process.getuid?.() === 0 ? [requireProgram(context, 'setpriv'), '--bounding-set=-dac_override'] : [];
  const { stateDir, runJson, expectPrefetch } = createUser(context, launcher);
  mkdirSync(join(stateDir, 'consent'));
  chmodSync(stateDir, 0o500);
  await expectPrefetch();
  expect((await runJson('doctor')).problems).toContainEqual(expect.stringMatching(/^Cannot save .*EACCES/));
  chmodSync(stateDir, 0o700);
  expect(await runJson('stats')).toMatchObject({ savedMs: 100, problems: [] });
});
