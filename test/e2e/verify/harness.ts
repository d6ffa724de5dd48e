import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { execa } from 'execa';
import type { TestContext } from 'vitest';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import type { VerifyResult } from '../../../src/verify/tool.ts';
import type { Agent, Script } from '../../harness/agent.ts';
import { type Scope, writeFiles } from '../../harness/files.ts';
import { createFixture, type Fixture } from '../../harness/fixture.ts';
import { type ClientHarness, prepareSession, runSession, type SessionOptions } from '../../harness/session.ts';
import { readTrace, waitUntil } from '../../harness/trace.ts';
import { requireSystemIsolation } from '../../runner/overlay/harness.ts';
import { createSessionFixture } from '../sessions/harness.ts';

/** An agent with the verify tool, independent of how the tool is registered. */
export interface VerifyCaller {
  write(path: string, text: string): Promise<unknown>;
  /** Returns the text of the tool's response. */
  verify(kind: string): Promise<string>;
}

/** Prints `value.js` and appends it to `test.log`. Passes if the value is 42. The value `slow N` takes N ms. */
const checkScript = `import { appendFileSync, readFileSync } from 'node:fs';
const value = readFileSync('value.js', 'utf8').trim();
await new Promise((resolve) => setTimeout(resolve, Number(value.split(' ')[1] ?? 400)));
appendFileSync('test.log', value + '\\n');
console.log('saw', value);
if (value !== '42') console.error('expected 42');
process.exitCode = value === '42' ? 0 : 3;
`;

export const projectFiles = {
  'package.json': JSON.stringify({ type: 'module', scripts: { test: 'node verify.js' } }),
  'verify.js': checkScript,
  'value.js': '0\n',
};

export function createClientFixture(context: TestContext, harness: ClientHarness, extraFiles = {}): Promise<Fixture> {
  return createSessionFixture(context, { harness, shell: 'bash' }, { ...projectFiles, ...extraFiles });
}

export async function createServeFixture(context: TestContext, checks: object = {}, extraFiles = {}): Promise<Fixture> {
  await requireSystemIsolation(context);
  const fixture = createFixture(context, { ...projectFiles, ...extraFiles });
  writeCheckConfig(fixture, checks);
  return fixture;
}

export function writeCheckConfig({ home }: Fixture, checks: object): void {
  const config = { checks: { lowPriority: false, ...checks } };
  writeFiles(home, { '.config/speculate/config.jsonc': JSON.stringify(config) });
}

export async function getVerifyResult(caller: VerifyCaller, kind = 'test'): Promise<VerifyResult> {
  const text = await caller.verify(kind);
  if (!text.startsWith('{')) throw new Error(text);
  return JSON.parse(text);
}

export function hasRun({ project }: Fixture): boolean {
  return existsSync(join(project, 'test.log'));
}

/** Writes `value.js`, and waits until a job that started after the write has a trace entry of `entryType`. */
export async function editAndWaitForJob(
  fixture: Fixture,
  caller: VerifyCaller,
  value: string,
  entryType: 'launch' | 'ready',
) {
  const initialEntryCount = readTrace(fixture).length;
  await caller.write('value.js', `${value}\n`);
  await waitUntil(fixture, () => {
    const types = readTrace(fixture).map(({ type }) => type);
    const editIndex = types.lastIndexOf('reset');
    return (
      editIndex >= initialEntryCount && types.lastIndexOf(entryType) > Math.max(editIndex, types.lastIndexOf('discard'))
    );
  });
}

/** A job is joined only if it is expected to finish before a new run, so this job gets a head start of one run. */
export async function editAndWaitForJoinableJob(fixture: Fixture, caller: VerifyCaller): Promise<string> {
  const longestRunMs = Math.max(...readTrace(fixture).map((entry) => (entry.type === 'ready' ? entry.ranMs : 0)));
  const value = `slow ${Math.ceil(1.5 * longestRunMs + 1000)}`;
  await editAndWaitForJob(fixture, caller, value, 'launch');
  await setTimeout(longestRunMs);
  return value;
}

/** `speculate run <client> --verify-tool`. */
export function runClientSession(
  context: TestContext,
  harness: ClientHarness,
  fixture: Fixture,
  options: SessionOptions,
  script: (caller: VerifyCaller, agent: Agent) => Promise<void>,
) {
  return runSession(context, harness, fixture, { run: ['--verify-tool'], ...options }, (agent) =>
    script(createCaller(agent, 'mcp'), agent),
  );
}

export function createCaller(agent: Agent, toolKind: 'mcp' | 'dynamic'): VerifyCaller {
  const tool = 'prefetch_verify';
  return {
    write: (path, text) => agent.write(path, text),
    async verify(kind) {
      if (toolKind === 'mcp') return (await agent.mcp('speculate', tool, { kind })).output;
      const { output } = await agent.call({ kind: 'native', tool, args: { kind } });
      // In code mode, the scripted model reports a string as JSON.
      return output.startsWith('"') ? JSON.parse(output) : output;
    },
  };
}

export interface AppServerSessionOptions extends SessionOptions {
  capabilities?: object;
  thread?: object;
}

// biome-ignore lint/suspicious/noExplicitAny: tests access arbitrary fields of the protocol.
export type AppServerMessage = any;

/** Runs one turn of the real app server through `speculate app-server`. Returns the messages that the client received. */
export async function runAppServerSession(
  context: TestContext,
  harness: ClientHarness,
  fixture: Fixture,
  options: AppServerSessionOptions,
  script: Script,
) {
  const { env, conversation } = await prepareSession(context, harness, fixture, options, script);
  // The working directory of an app-server client usually differs from the thread's.
  const child = execa(process.execPath, [getProgramPath('speculate'), 'app-server', ...(options.clientArgs ?? [])], {
    cwd: fixture.home,
    env,
    extendEnv: false,
    reject: false,
  });
  context.onTestFinished(() => void child.kill());
  const sendMessage = (message: object) => child.stdin.write(`${JSON.stringify(message)}\n`);
  const clientInfo = { name: 'test', version: '1' };
  sendMessage({ id: 1, method: 'initialize', params: { clientInfo, capabilities: options.capabilities } });
  const received: AppServerMessage[] = [];
  let threadId: string | undefined;
  for await (const line of child) {
    const message: AppServerMessage = JSON.parse(line);
    const { id, method, params, result, error } = message;
    received.push(message);
    if (error) throw new Error(line);
    if (method === 'item/tool/call') {
      sendMessage({ id, result: { success: true, contentItems: [{ type: 'inputText', text: 'from the client' }] } });
    } else if (id === 1 && result) {
      sendMessage({ method: 'initialized' });
      sendMessage({
        id: 2,
        method: 'thread/start',
        params: { cwd: fixture.project, threadSource: 'user', ...options.thread },
      });
    } else if (id === 2 && result) {
      threadId = result.thread.id;
      sendMessage({ id: 3, method: 'turn/start', params: { threadId, input: [{ type: 'text', text: 'go' }] } });
    } else if (method === 'turn/completed' && params.threadId === threadId) child.stdin.end();
  }
  const { exitCode, stderr } = await child;
  if (!conversation.outcome) throw new Error(`The app server ended early with ${exitCode}:\n${stderr}`);
  if ('error' in conversation.outcome) throw conversation.outcome.error;
  return { received, exitCode };
}

interface ServeOptions {
  mode?: 'auto' | 'legacy';
  commandPrefix?: readonly string[];
}

/** Connects the official SDK's client to `speculate serve`. */
export async function connectToServe(
  scope: Scope,
  fixture: Fixture,
  { mode = 'auto', commandPrefix = [] }: ServeOptions = {},
) {
  const client = new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode } });
  const [command = '', ...args] = [
    ...commandPrefix,
    process.execPath,
    getProgramPath('speculate'),
    'serve',
    fixture.project,
  ];
  await client.connect(new StdioClientTransport({ command, args, env: fixture.env, cwd: fixture.home }));
  scope.onTestFinished(() => client.close());
  const caller: VerifyCaller = {
    async write(path, text) {
      // File timestamps are coarse, so an edit in the same tick as a response would be attributed to the check.
      await setTimeout(20);
      writeFiles(fixture.project, { [path]: text });
    },
    async verify(kind) {
      const [block] = (await client.callTool({ name: 'prefetch_verify', arguments: { kind } })).content;
      return block?.type === 'text' ? block.text : '';
    },
  };
  return { client, caller };
}
