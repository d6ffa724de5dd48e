import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import type { Agent } from '../../harness/agent.ts';
import { createClaudeHarness } from '../../harness/claude.ts';
import { codexHarnesses } from '../../harness/codex.ts';
import { createFixture, disableLowPriority, type Fixture } from '../../harness/fixture.ts';
import { createMockServer, type MockOptions } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { type ClientHarness, runSession, type SessionOptions } from '../../harness/session.ts';
import { requireSystemIsolation } from '../../runner/overlay/harness.ts';

const claude = createClaudeHarness();
const [codex, flatCodex] = codexHarnesses as [ClientHarness, ClientHarness];

/** Each client in both shells, and Codex in both tool styles. Only the edit loop runs in all of these. */
export const clientSetups = (
  [
    [claude, 'bash'],
    [claude, 'zsh'],
    [codex, 'bash'],
    [flatCodex, 'zsh'],
  ] as const
).map(([harness, shell]) => ({ harness, shell, title: `${harness.title}, ${shell}` }));

export type ClientSetup = Pick<(typeof clientSetups)[number], 'harness' | 'shell'>;

export const bashSetups = clientSetups.filter(({ shell }) => shell === 'bash');

const checkScript = `import { appendFileSync, readFileSync } from 'node:fs';
const [, , name] = process.argv;
const value = readFileSync('value.js', 'utf8').trim();
await new Promise((resolve) => setTimeout(resolve, 400));
appendFileSync(name + '.log', value + '\\n');
console.log(name, 'saw', value);
if (value !== '42') console.error('expected 42');
process.exitCode = value === '42' ? 0 : 1;
`;

/** Each check prints `value.js`, appends the value to `<name>.log`, and passes if the value is 42. */
export const projectFiles = {
  'package.json': JSON.stringify({
    type: 'module',
    scripts: Object.fromEntries(['test', 'lint', 'typecheck'].map((name) => [name, `node verify.js ${name}`])),
  }),
  'verify.js': checkScript,
  'value.js': '0\n',
};

/** Replacement files with which the checks write nothing, as in-place jobs require. */
export const readOnlyCheckFiles = { 'verify.js': checkScript.replace(/^append.*/m, '') };

/** Returns the values logged by the real and committed runs of `npm test`. */
export function readTestLog(fixture: Fixture): string[] {
  return readFileSync(join(fixture.project, 'test.log'), 'utf8').trim().split('\n');
}

/** One edit and one test, after which the test is predicted. */
export async function warmUpPredictor(agent: Agent): Promise<void> {
  await agent.write('value.js', '1\n');
  await agent.shell('npm test');
}

export async function createSessionFixture(
  context: TestContext,
  { harness, shell }: ClientSetup,
  files = {},
): Promise<Fixture> {
  requireTool(context, harness.client, harness.binary);
  requireProgram(context, shell);
  await requireSystemIsolation(context);
  const fixture = createFixture(context, { ...projectFiles, ...files });
  disableLowPriority(fixture);
  return fixture;
}

/** Runs a session under `speculate run`, unless `options.run` overrides that. */
export function runSpeculativeSession(
  context: TestContext,
  { harness, shell }: ClientSetup,
  fixture: Fixture,
  options: SessionOptions,
  script: (agent: Agent) => Promise<void>,
) {
  return runSession(context, harness, fixture, { run: [], shell, ...options }, script);
}

export function createTrackerServer(context: TestContext, options: MockOptions = { latencyMs: 100, itemCount: 2 }) {
  const server = createMockServer(context, options);
  const [command, ...args] = server.command;
  return { listCalls: server.listCalls, entry: { command, args } };
}

/** Lists the items, awaits `think`, and then reads each item. Returns their ids. */
export async function listAndGetItems(agent: Agent, think = async () => {}): Promise<string[]> {
  const ids = await listItemIds(agent);
  await think();
  for (const id of ids) await agent.mcp('tracker', 'get_item', { id });
  return ids;
}

export async function listItemIds(agent: Agent): Promise<string[]> {
  return [...new Set((await agent.mcp('tracker', 'list_items')).output.match(/item-\d+/g))];
}

/** Serializes the agent's results without the fixture's path, for comparison across fixtures. */
export function serializeResults(agent: Agent, fixture: Fixture): string {
  return JSON.stringify(agent.results, null, 1).replaceAll(fixture.root, '');
}

/** Returns options for a user namespace in which no further namespaces can be created, as in most containers. */
export function createNoNamespaceOptions({ harness }: ClientSetup): SessionOptions {
  const disableNamespacesScript =
    'echo 0 | tee /proc/sys/user/max_user_namespaces > /proc/sys/user/max_mnt_namespaces; exec "$@"';
  return {
    commandPrefix: ['unshare', '--map-root-user', 'sh', '-c', disableNamespacesScript, 'sh'],
    clientArgs: harness.client === 'codex' ? ['--sandbox', 'danger-full-access'] : [],
  };
}
