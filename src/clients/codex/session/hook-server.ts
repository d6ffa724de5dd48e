import type { Readable, Writable } from 'node:stream';
import type { Json } from '../../../engine/operation.ts';
import { serveSingleTool } from '../../../mcp/single-tool-server.ts';
import { asString, type JsonObject, toObject } from '../../../util/json.ts';
import { type HookCall, hookToolName } from '../hooks.ts';
import type { ThreadUpdate } from './threads.ts';

/** With this capability, the `_meta` of every tool call contains the thread's sandbox. */
export const sandboxCapability = { 'codex/sandbox-state-meta': {} };

export function parseThreadUpdate(meta: JsonObject): ThreadUpdate {
  return {
    thread: asString(meta.threadId) ?? '',
    sandboxState: meta['codex/sandbox-state'] as JsonObject | undefined,
    codexExecutable: asString(toObject(meta['codex/sandbox-launcher']).codexExecutable),
  };
}

/** Serves Codex's hooks, which arrive as MCP calls. `onHook` may return a notification for the user. */
export function serveHooks(input: Readable, output: Writable, onHook: (call: HookCall) => Promise<Json>): void {
  serveSingleTool(input, output, {
    tool: { name: hookToolName, inputSchema: { type: 'object' } },
    experimental: sandboxCapability,
    async call(hook, meta) {
      const notification = await onHook({ ...hook, ...parseThreadUpdate(meta) } as HookCall).catch(() => null);
      return { content: notification ? [{ type: 'text', text: JSON.stringify({ systemMessage: notification }) }] : [] };
    },
  });
}
