// Claude Code declares the MCP tasks extension only in its terminal interface.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createClaudeHarness } from '../../harness/claude.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture } from '../../harness/fixture.ts';
import { createMockServer } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { prepareSession } from '../../harness/session.ts';
import { openTerminal } from '../../harness/terminal.ts';
import { readTrace, waitUntil } from '../../harness/trace.ts';

test('a prefetch that Claude Code moves to the background as a task is cancelled and not served', async (context) => {
  const harness = createClaudeHarness();
  requireTool(context, 'Claude Code', harness.binary);
  requireProgram(context, 'tmux');
  const fixture = createFixture(context);
  const tracker = createMockServer(context, { protocol: 'stateless', taskItemId: 'slow' });
  const rules = [{ trigger: 'list_items', tool: 'get_item', args: { id: 'slow' } }];
  writeFiles(fixture.root, { 'config.jsonc': JSON.stringify({ reads: { minLatencyMs: 0, rules } }) });
  const [command, ...args] = tracker.command;
  const options = {
    interactive: true,
    run: ['--config', join(fixture.root, 'config.jsonc')],
    servers: { tracker: { command, args } },
  };
  const listArguments = (name: string) => tracker.listCalls().flatMap(({ tool, args }) => (tool === name ? args : []));
  const launch = await prepareSession(context, harness, fixture, options, async (agent) => {
    await agent.mcp('tracker', 'get_item', { id: 'first' });
    await agent.mcp('tracker', 'list_items', { query: 'open' });
    await waitUntil(fixture, () => listArguments('tasks/cancel').length > 0);
    await agent.mcp('tracker', 'get_item', { id: 'last' });
  });
  const terminal = openTerminal(context, fixture, launch);
  await terminal.waitFor(/● done/);
  expect(listArguments('tasks/cancel')).toEqual([{ taskId: 'task-1' }]);
  expect(readTrace(fixture).filter(({ type }) => type === 'ready' || type === 'discard')).toMatchObject([
    { type: 'discard', reason: 'error' },
  ]);
  expect(terminal.screen()).not.toMatch(/task/i);
});
