import { expect, test, vi } from 'vitest';
import type { ModApi, ToolEvent } from '../../../src/clients/claude/mod/api.ts';
import { ModPrefetches } from '../../../src/clients/claude/mod/prefetches.ts';

test("suppresses a server's elicitation only while a prefetch to that server is in flight", async () => {
  const tool = 'mcp__tracker__get_item';
  const prefetches = new ModPrefetches({ tool: { call: vi.fn(() => new Promise(() => {})) } } as unknown as ModApi);
  const response = prefetches.fetch(1, tool, { id: 1 });
  const isSuppressed = (server: string) =>
    prefetches.cancelForElicitation((name) => name.startsWith(`mcp__${server}__`));
  expect(isSuppressed('tracker')).toBe(false);
  const call = prefetches.onToolRun({ tool, id: 1 } as unknown as ToolEvent, () => new Promise(() => {}));
  expect([isSuppressed('other'), isSuppressed('tracker')]).toEqual([false, true]);
  expect([await response, await call]).toEqual(['interactive', { deny: expect.any(String) }]);
});

async function runPrefetch(text: string) {
  const tool = 'mcp__tracker__get_item';
  const callTool = vi.fn(async () => ({}));
  const prefetches = new ModPrefetches({ tool: { call: callTool } } as unknown as ModApi);
  void prefetches.fetch(1, tool, {});
  await prefetches.onToolRun({ tool, tool_use_id: 'a' }, async () => ({ text }));
  return { servedText: prefetches.takeResult(1)?.text, toolCalls: callTool.mock.calls.flat() };
}

test('discards a placeholder and stops its task', async () => {
  expect(await runPrefetch('MCP tool "tracker/get_item" was moved to the background as task k1.')).toEqual({
    servedText: undefined,
    toolCalls: [{ tool: 'TaskStop', task_id: 'k1' }],
  });
});

test.for([
  'MCP tool "tracker/get_item" has been deferred (k1).',
  'get_item is now background task k1.',
  'Task k1 is still running. A notification will follow.',
  'Deferred as k1. Cancel with TaskStop.',
])('discards the reworded placeholder %j without stopping a task', async (text) => {
  expect(await runPrefetch(text)).toEqual({ servedText: undefined, toolCalls: [] });
});

test.for(['Item 1 is open.', 'Change the background colour.', '{"title":"A background task fails"}'])(
  'retains the result %j',
  async (text) => {
    expect(await runPrefetch(text)).toEqual({ servedText: text, toolCalls: [] });
  },
);
