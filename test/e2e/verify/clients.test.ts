import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { Agent } from '../../harness/agent.ts';
import { createClaudeHarness } from '../../harness/claude.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { codexHarnesses, createCodexHarness } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import type { ClientHarness } from '../../harness/session.ts';
import { formatTrace, readTrace } from '../../harness/trace.ts';
import {
  createCaller,
  createClientFixture,
  editAndWaitForJob,
  getVerifyResult,
  hasRun,
  runAppServerSession,
  runClientSession,
  writeCheckConfig,
} from './harness.ts';

const [codex, flatCodex] = codexHarnesses as [ClientHarness, ClientHarness];
/** Attempts to write outside the project, and prints a variable from its environment. */
const sandboxProbeFiles = {
  'verify.js': `import { writeFileSync } from 'node:fs';
try { writeFileSync('../outside', ''); } catch (error) { console.log(error.code); }
console.log('token', process.env.SHOP_TOKEN);`,
};

describe.for([createClaudeHarness(), flatCodex])('run $title', (harness) => {
  test('does not run a command that a rule denies', async (context) => {
    const fixture = await createClientFixture(context, harness);
    await runClientSession(context, harness, fixture, { deny: { commands: ['npm test'] } }, async (caller) => {
      expect(await caller.verify('test')).toMatch(/`npm test`.*(denied|forbid)/s);
    });
    expect(hasRun(fixture)).toBe(false);
  });

  test('serves a subagent', async (context) => {
    const fixture = await createClientFixture(context, harness);
    await runClientSession(context, harness, fixture, {}, async (_, agent) => {
      let output = '';
      const script = async (child: Agent) => {
        ({ output } = await getVerifyResult(createCaller(child, 'mcp')));
      };
      await agent.call({ kind: 'subagent', script });
      expect(output).toContain('saw 0');
    });
  });

  test('serves a pinned command of any name in another directory', async (context) => {
    const fixture = await createClientFixture(context, harness, {
      'my app/gate.js': "process.chdir('..'); await import('../verify.js');",
    });
    writeCheckConfig(fixture, { pin: { lint: "cd 'my app' && node gate.js" } });
    await runClientSession(context, harness, fixture, {}, async (caller, agent) => {
      await caller.write('value.js', '1\n');
      expect(await getVerifyResult(caller, 'lint')).toMatchObject({
        exitCode: 3,
        output: expect.stringContaining('saw 1'),
      });
      await editAndWaitForJob(fixture, caller, '42', 'ready');
      expect(await getVerifyResult(caller, 'lint'), formatTrace(fixture)).toMatchObject({ exitCode: 0, source: 'hit' });
      expect((await agent.shell('pwd')).output.trim()).toBe(fixture.project);
    });
  });
});

test('Claude Code requires approval of the command even if the tool is allowed', async (context) => {
  const harness = createClaudeHarness({ allow: ['mcp__speculate'] });
  const fixture = await createClientFixture(context, harness);
  await runClientSession(context, harness, fixture, {}, async (caller) => {
    expect(await caller.verify('test')).toMatch(/`npm test` returned no result.*approv/s);
  });
  expect(hasRun(fixture)).toBe(false);
});

test("an on-demand run uses Codex's sandbox and environment policy", async (context) => {
  const fixture = await createClientFixture(context, codex, sandboxProbeFiles);
  const clientArgs = ['-c', 'shell_environment_policy.exclude=["SHOP_*"]'];
  await runClientSession(context, codex, fixture, { clientArgs, env: { SHOP_TOKEN: 'x' } }, async (caller) => {
    expect((await getVerifyResult(caller)).output).toContain('EROFS\ntoken undefined');
  });
  expect(existsSync(join(fixture.root, 'outside'))).toBe(false);
});

test("in Codex, the tool runs a command only after the command has passed the user's hook", async (context) => {
  const fixture = await createClientFixture(context, codex);
  const hooks = { PreToolUse: [{ matcher: 'Bash', hooks: [{ type: 'command', command: 'true' }] }] };
  await runClientSession(context, createCodexHarness({ config: { hooks } }), fixture, {}, async (caller, agent) => {
    expect(await caller.verify('test')).toContain('a hook');
    expect(hasRun(fixture)).toBe(false);
    await agent.shell('npm test');
    // The job inherits the environment of that shell, and can therefore serve both the tool and the shell.
    await editAndWaitForJob(fixture, caller, '42', 'ready');
    expect(await getVerifyResult(caller), formatTrace(fixture)).toMatchObject({ exitCode: 0, source: 'hit' });
  });
});

describe('app-server', () => {
  test("applies the thread's sandbox, and forwards only the client's tool calls", async (context) => {
    const fixture = await createClientFixture(context, codex, sandboxProbeFiles);
    const clientTool = { type: 'function', name: 'lookup', description: 'A tool', inputSchema: { type: 'object' } };
    const options = {
      capabilities: { experimentalApi: true, optOutNotificationMethods: ['item/started'] },
      thread: { dynamicTools: [clientTool], sandbox: 'read-only', ephemeral: true },
    };
    writeFiles(fixture.project, { 'verify.js': sandboxProbeFiles['verify.js'].replace('../outside', 'test.log') });
    const { received, exitCode } = await runAppServerSession(context, codex, fixture, options, async (agent) => {
      expect((await getVerifyResult(createCaller(agent, 'dynamic'))).output).toContain('EROFS');
      expect((await agent.call({ kind: 'native', tool: 'lookup', args: {} })).output).toContain('from the client');
    });
    expect([hasRun(fixture), exitCode]).toEqual([false, 0]);
    const requests = received.filter(({ id, method }) => id !== undefined && method);
    expect(requests.map(({ params }) => params.tool)).toEqual(['lookup']);
    expect(received.filter(({ method }) => method === 'item/started')).toEqual([]);
    expect(received.filter((message) => /speculate[-_]/.test(JSON.stringify(message)))).toEqual([]);
  });

  test('passes arguments through to Codex', async (context) => {
    const fixture = await createClientFixture(context, codex, sandboxProbeFiles);
    const clientArgs = ['--listen', 'stdio://', '--config', 'shell_environment_policy.set.SHOP_TOKEN="a b"'];
    await runAppServerSession(context, codex, fixture, { clientArgs }, async (agent) => {
      expect((await getVerifyResult(createCaller(agent, 'dynamic'))).output).toContain('token a b');
    });
    await runSpeculate(fixture, ['app-server', '--codex-bin', codex.binary as string, 'generate-ts', '--out', 'types']);
    expect(existsSync(join(fixture.project, 'types/index.ts'))).toBe(true);
  });

  test("starts the check after a subagent's edit", async (context) => {
    const fixture = await createClientFixture(context, codex);
    await runAppServerSession(context, codex, fixture, {}, async (agent) => {
      const caller = createCaller(agent, 'dynamic');
      await agent.write('value.js', '1\n');
      await agent.shell('npm test');
      const writeInSubagent = (path: string, text: string) =>
        agent.call({ kind: 'subagent', script: async (child) => void (await child.write(path, text)) });
      await editAndWaitForJob(fixture, { ...caller, write: writeInSubagent }, '42', 'ready');
      expect(await getVerifyResult(caller), formatTrace(fixture)).toMatchObject({ exitCode: 0, source: 'hit' });
    });
  });

  test.for([
    ['a rule forbids', { deny: { commands: ['npm test'] } }],
    ['requires approval under the approval policy', { thread: { approvalPolicy: 'untrusted' } }],
  ] as const)('does not run a command that %s', async ([, options], context) => {
    const harness = createCodexHarness({ style: 'flat' });
    const fixture = await createClientFixture(context, harness);
    await runAppServerSession(context, harness, fixture, options, async (agent) => {
      expect(await createCaller(agent, 'dynamic').verify('test')).toContain('forbid it or require approval');
    });
    expect([hasRun(fixture), readTrace(fixture).some(({ type }) => type === 'ready')]).toEqual([false, false]);
  });
});
