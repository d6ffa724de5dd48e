import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runSpeculate } from '../../harness/cli.ts';
import { requireProgram } from '../../harness/requirements.ts';
import { listLookupResults, parseReport, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  createSessionFixture,
  createTrackerServer,
  listAndGetItems,
  readOnlyCheckFiles,
  runSpeculativeSession,
  warmUpPredictor,
} from '../sessions/harness.ts';
import { createClaudeSetup, createCommandHook } from './harness.ts';

const approvalOutput = { hookSpecificOutput: { hookEventName: 'PermissionRequest', decision: { behavior: 'allow' } } };
/** Simulates a user who approves every dialog. */
const hooks = { PermissionRequest: createCommandHook(`echo '${JSON.stringify(approvalOutput)}'`) };

test('executes a check speculatively after approval in a dialog, in that session only', async (context) => {
  const claude = createClaudeSetup({ allow: ['Read', 'Write'], settings: { hooks } });
  const fixture = await createSessionFixture(context, claude);
  await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    await warmUpPredictor(agent);
    await agent.write('value.js', '2\n');
    await waitUntilReady(fixture);
    await agent.shell('npm test');
  });
  await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    await agent.shell('ls');
    await agent.write('value.js', '3\n');
    await waitUntil(fixture, () => JSON.stringify(readTrace(fixture)).includes('not approved here yet'));
    await agent.shell('npm test');
  });
  expect(listLookupResults(fixture).slice(1)).toEqual(['hit', 'not-permitted: not approved here yet']);
});

test('never executes a check with an ask rule, or a read that only a dialog approved', async (context) => {
  const permissions = { allow: ['Read', 'Write', 'Bash'], ask: ['Bash(npm *)'] };
  const claude = createClaudeSetup({ settings: { hooks, permissions } });
  const fixture = await createSessionFixture(context, claude);
  const { entry, listCalls } = createTrackerServer(context);
  const session = await runSpeculativeSession(
    context,
    claude,
    fixture,
    { servers: { tracker: entry } },
    async (agent) => {
      await warmUpPredictor(agent);
      await agent.write('value.js', '2\n');
      await waitUntil(fixture, () =>
        readTrace(fixture).some((entry) => entry.type === 'discard' && entry.reason === 'not-permitted'),
      );
      await agent.shell('npm test');
      for (let round = 0; round < 4; round++) await listAndGetItems(agent);
    },
  );
  // A check that is cancelled while its permission decision is pending counts as launched, although it never ran.
  expect(readTrace(fixture).filter(({ type }) => type === 'ready')).toEqual([]);
  expect(parseReport(session)).toMatchObject({ checks: { misses: 2 }, reads: { launched: 0 } });
  expect(listCalls()).toHaveLength(12);
});

test('prefetches no read that a user hook matches', async (context) => {
  const claude = createClaudeSetup({
    settings: { hooks: { PreToolUse: createCommandHook('true', 'mcp__tracker__get.*') } },
  });
  const fixture = await createSessionFixture(context, claude);
  const { entry, listCalls } = createTrackerServer(context);
  await runSpeculativeSession(context, claude, fixture, { servers: { tracker: entry } }, async (agent) => {
    for (let round = 0; round < 4; round++) await listAndGetItems(agent);
  });
  const toolUseIds = listCalls().flatMap(({ tool, meta }) =>
    tool === 'get_item' ? [meta?.['claudecode/toolUseId']] : [],
  );
  expect(toolUseIds).toEqual(Array(8).fill(expect.stringMatching(/^toolu_\d+$/)));
  expect(listLookupResults(fixture)).toContain('not-permitted: a user hook matches the call');
});

test('assumes that a plugin listed in no settings file has hooks', async (context) => {
  const claude = createClaudeSetup();
  const fixture = await createSessionFixture(context, claude, {
    'other/.claude-plugin/plugin.json': '{"name":"other"}',
  });
  await runSpeculativeSession(context, claude, fixture, {}, warmUpPredictor);
  await runSpeculativeSession(context, claude, fixture, { clientArgs: ['--plugin-dir', 'other'] }, async (agent) => {
    await agent.shell('ls');
    await agent.write('value.js', '2\n');
    await waitUntil(fixture, () => JSON.stringify(readTrace(fixture)).includes('a user hook matches the call'));
    await agent.shell('npm test');
  });
  expect(listLookupResults(fixture).at(-1)).not.toMatch(/hit|join/);
});

test('is inactive if the sandbox can write to the state directory', async (context) => {
  const claude = createClaudeSetup({ settings: { sandbox: { enabled: true } } });
  const fixture = await createSessionFixture(context, claude);
  const env = { SPECULATE_STATE_DIR: join(fixture.project, 'state') };
  const session = await runSpeculativeSession(context, claude, fixture, { env }, async () => {});
  expect([session.stderr, parseReport(session).observe.active]).toEqual([expect.stringContaining('inactive'), null]);
});

test("runs a job only after `allow`, and only inside the client's enabled sandbox", async (context) => {
  for (const program of ['bwrap', 'socat']) requireProgram(context, program);
  const claude = createClaudeSetup({ settings: { sandbox: { enabled: true, failIfUnavailable: true } } });
  const sandboxProbe = `try { appendFileSync(process.env.HOME + '/outside', '') } catch { console.log('sandboxed') }\n`;
  const fixture = await createSessionFixture(context, claude, {
    'verify.js': readOnlyCheckFiles['verify.js'] + sandboxProbe,
  });
  const firstSession = await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    await warmUpPredictor(agent);
    await warmUpPredictor(agent);
  });
  expect(firstSession.stderr).toContain("Claude Code's sandbox is enabled");
  expect(parseReport(firstSession).checks.launched).toBe(0);

  await runSpeculate(fixture, ['allow', 'npm test']);
  await runSpeculativeSession(context, claude, fixture, {}, async (agent) => {
    await warmUpPredictor(agent);
    await agent.write('value.js', '2\n');
    await waitUntilReady(fixture);
    expect((await agent.shell('npm test')).output).toMatch(/test saw 2.*sandboxed/s);
    expect(listLookupResults(fixture).at(-1)).toBe('hit');
    await agent.write('value.js', '3\n');
    await waitUntilReady(fixture);
    writeFileSync(join(fixture.project, 'value.js'), '4\n');
    expect((await agent.shell('npm test')).output).toContain('test saw 4');
  });
});
