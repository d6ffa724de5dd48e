import type { JsonObject } from '../../../engine/operation.ts';
import { isTooDeep, parseJson } from '../../../util/json.ts';
import { isEnvelopeKey, type ToolCallResult, type ToolUse } from '../protocol.ts';
import { classifyingFields, isMcpTool } from '../tools.ts';
import type { ToolEvent, ToolResult } from './api.ts';

/** Keeps every message well below Claude Code's size limit for one write by a mod. */
export const maxTextLength = 2 ** 18;
/** The number of leading characters of a result in which `isPossiblePlaceholder` searches. */
const placeholderPrefixLength = 2000;

export function getToolArguments(event: ToolEvent): JsonObject {
  return Object.fromEntries(Object.entries(event).filter(([key]) => !isEnvelopeKey(key)));
}

/** Converts `event` for the sidecar. Omits the text of an edit. */
export function toToolUse(event: ToolEvent, cwd: string): ToolUse {
  const { tool, tool_use_id: id } = event;
  const input = isMcpTool(tool)
    ? getToolArguments(event)
    : Object.fromEntries(Object.entries(event).filter(([key]) => classifyingFields.includes(key)));
  const isTooLarge = isTooDeep(input) || JSON.stringify(input).length > maxTextLength;
  return isTooLarge ? { id, tool, cwd, input: {}, partial: true } : { id, tool, cwd, input };
}

export function toCallResult(tool: string, { result, text = '', isError, deny }: ToolResult): ToolCallResult {
  const failed = isError === true || deny !== undefined;
  if (isMcpTool(tool)) return { failed, text: text.slice(0, maxTextLength) };
  if (tool !== 'Bash') return { failed, text: '' };
  const { backgroundTaskId: backgroundTask } = (result ?? {}) as { backgroundTaskId?: string };
  return { failed, text: text.slice(-maxTextLength), backgroundTask };
}

/**
 * Whether an MCP result may be Claude Code's placeholder for a call that continues as a background task. No field marks
 * a placeholder and its wording may change, so the test is broad: a false positive only discards a prefetch.
 */
export function isPossiblePlaceholder({ text = '' }: ToolResult): boolean {
  const prefix = text.slice(0, placeholderPrefixLength);
  if (/^\W*MCP (tool|call|task)\b|\bTaskStop\b/i.test(prefix)) return true;
  const mentionsTask = /\b(task|job)/i.test(prefix) && /background|(still|keeps?|continues?) (to )?run/i.test(prefix);
  return mentionsTask && parseJson(text) === undefined;
}

/** Returns the task id in a placeholder. The pattern is strict, because the id is passed to `TaskStop`. */
export function findMcpTaskId({ text = '' }: ToolResult): string | undefined {
  return text.match(/^MCP tool ".*? moved to the background as task ([\w-]+)/)?.[1];
}
