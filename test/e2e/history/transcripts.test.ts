import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import { createClaudeHarness } from '../../harness/claude.ts';
import { codexHarnesses } from '../../harness/codex.ts';
import { createFixture } from '../../harness/fixture.ts';
import { createMockServer } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { runSession } from '../../harness/session.ts';
import { importSessions, listCalls } from '../../harness/transcripts.ts';

test.for([createClaudeHarness(), ...codexHarnesses])(
  'imports a transcript of $title',
  { timeout: 120_000 },
  async (harness, context) => {
    requireTool(context, harness.client, harness.binary);
    requireProgram(context, 'make');
    const fixture = createFixture(context, { Makefile: 'test:\n\t@sleep 1; echo 1 failed; false\n' });
    const [command, ...args] = createMockServer(context, { latencyMs: 0 }).command;
    const options = { prompt: 'fix it', servers: { mock: { command, args } }, deny: { commands: ['whoami'] } };
    await runSession(context, harness, fixture, options, async (agent) => {
      await agent.write('a.js', '1\n');
      await agent.shell('make test');
      await agent.shell('whoami');
      await agent.mcp('mock', 'get_item', { id: 'item-1' });
      await agent.mcp('mock', 'update_item', { id: 'item-1', title: 'b' });
      await agent.call({ kind: 'subagent', script: async (subagent) => void (await subagent.shell('echo inside')) });
    });

    const { sessions, reader } = await importSessions(
      join(fixture.home, harness.client === 'claude' ? '.claude/projects' : '.codex/sessions'),
    );
    const [mainSession, subagent] = sessions.toSorted((a, b) => (a.startedAt ?? 0) - (b.startedAt ?? 0));
    expect([sessions.length, reader.skippedLines, reader.errors]).toEqual([2, 0, []]);
    expect(mainSession).toMatchObject({ workspace: fixture.project, readOnly: { mock: ['get_item'] } });
    expect(mainSession?.events.slice(0, 6)).toMatchObject([
      { type: 'prompt', text: 'fix it' },
      { kind: 'edit', args: { paths: [join(fixture.project, 'a.js')] }, error: false },
      {
        kind: 'shell',
        args: { command: 'make test', cwd: fixture.project },
        error: true,
        result: expect.stringContaining('1 failed'),
      },
      {
        kind: 'mcp',
        server: 'mock',
        tool: 'get_item',
        args: { id: 'item-1' },
        result: expect.stringContaining('item-1'),
      },
      { kind: 'mcp', tool: 'update_item' },
      { tool: expect.stringMatching(/^(Agent|spawn_agent)$/) },
    ]);
    expect(listCalls(mainSession)[1]?.ms).toBeGreaterThan(0);
    expect(listCalls(subagent)).toMatchObject([{ args: { command: 'echo inside' } }]);
  },
);

test('learn skips a session that was already observed live', async (context) => {
  const harness = createClaudeHarness();
  requireTool(context, harness.client, harness.binary);
  const fixture = createFixture(context, { Makefile: 'test:\n\t@true\n' });
  await runSession(context, harness, fixture, { run: [] }, async (agent) => void (await agent.shell('make test')));
  const options = { env: fixture.env, extendEnv: false };
  const { stdout } = await execa(process.execPath, [getProgramPath('speculate'), 'learn', '--json'], options);
  expect(JSON.parse(stdout)).toMatchObject({ sessions: 0, alreadyLearned: 1 });
});
