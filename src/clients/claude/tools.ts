// Claude Code's built-in tools. This module is bundled into the mod, and must not use a Node API.
import type { JsonObject } from '../../engine/operation.ts';
import type { PartialCall } from '../../host/stream-signals.ts';

/** An `opaque` tool may have any side effect, which its input does not show. */
export type ToolKind = 'shell' | 'opaque' | 'edit' | 'read' | 'search' | 'web' | 'subagent';

/** `field` is the input field that identifies the call's target. The model streams that field first. */
const builtInTools = new Map<string, { kind: ToolKind; field?: string }>([
  ['Bash', { kind: 'shell', field: 'command' }],
  ['PowerShell', { kind: 'opaque' }],
  ['Monitor', { kind: 'opaque' }],
  // `TaskStop` may stop a server, and the user may start one before responding to `AskUserQuestion`.
  ['TaskStop', { kind: 'opaque' }],
  ['AskUserQuestion', { kind: 'opaque' }],
  ['Edit', { kind: 'edit', field: 'file_path' }],
  ['MultiEdit', { kind: 'edit', field: 'file_path' }],
  ['Write', { kind: 'edit', field: 'file_path' }],
  ['NotebookEdit', { kind: 'edit', field: 'notebook_path' }],
  ['Read', { kind: 'read' }],
  ['Grep', { kind: 'search' }],
  ['Glob', { kind: 'search' }],
  ['LS', { kind: 'search' }],
  ['WebFetch', { kind: 'web' }],
  ['WebSearch', { kind: 'web' }],
  ['Agent', { kind: 'subagent' }],
  ['Task', { kind: 'subagent' }],
]);
const readOnlySubagentTypes: unknown[] = ['Explore', 'Plan'];
/** The input fields that classify a call of a built-in tool. */
export const classifyingFields = ['command', 'run_in_background', 'file_path', 'notebook_path', 'subagent_type'];
const maxStreamedLength = 2 ** 13;

export function getToolKind(tool: string): ToolKind | undefined {
  return builtInTools.get(tool)?.kind;
}

/** Returns a regular expression alternation of the names of the tools of `kinds`. */
export function createToolPattern(...kinds: ToolKind[]): string {
  return [...builtInTools].flatMap(([name, { kind }]) => (kinds.includes(kind) ? name : [])).join('|');
}

export function isMcpTool(tool: string): boolean {
  return tool.startsWith('mcp__');
}

export function getInputPath(input: JsonObject): string | undefined {
  const path = input.file_path ?? input.notebook_path;
  return typeof path === 'string' ? path : undefined;
}

export function isReadOnlySubagent(input: JsonObject): boolean {
  return readOnlySubagentTypes.includes(input.subagent_type);
}

/** Creates a parser for the streamed JSON input of `tool`, which returns the tool's `field` once, when complete. */
export function createStreamedInputParser(tool: string): (chunk: string) => JsonObject | undefined {
  const field = builtInTools.get(tool)?.field;
  const memberPattern = new RegExp(`[{,]\\s*("${field}"\\s*:\\s*"(?:[^"\\\\]|\\\\.)*")`);
  let json = field === undefined ? undefined : '';
  return (chunk) => {
    if (json === undefined) return undefined;
    json += chunk.slice(0, maxStreamedLength);
    const member = json.match(memberPattern)?.[1];
    if (member || json.length >= maxStreamedLength) json = undefined;
    try {
      return member ? JSON.parse(`{${member}}`) : undefined;
    } catch {
      return undefined;
    }
  };
}

/** Returns the call that the `input` streamed so far for `tool` determines, for the model relay. */
export function parsePartialCalls(tool: string, input: string): PartialCall[] {
  const fields = createStreamedInputParser(tool)(input) ?? {};
  if (typeof fields.command === 'string') return [{ kind: 'shell', line: fields.command }];
  const path = getInputPath(fields);
  return path === undefined ? [] : [{ kind: 'edit', paths: [path] }];
}
