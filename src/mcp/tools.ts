import type { ToolInfo } from '../engine/events.ts';
import type { JsonObject } from '../engine/operation.ts';
import { asString, isObject } from '../util/json.ts';
import { exceedsMaxDepth, findMember, hasRoundTripNumbers, parseBytes, splitMembers } from './jsonrpc/json-bytes.ts';
import type { Message, RpcRequest } from './jsonrpc/message.ts';

export interface ParsedToolCall {
  tool: string;
  /** Empty if the arguments exceed the size or depth limit. */
  args: JsonObject;
  /** Whether a prefetch with `tool` and `args` is equivalent to this request. */
  isMatchable: boolean;
}

export type ToolDefinition = JsonObject & { name: string };

export interface ToolPage {
  tools: ToolDefinition[];
  /** Undefined on the last page. An empty string is a valid cursor. */
  nextCursor: string | undefined;
}

const maxPages = 100;
const maxArgumentBytes = 256 * 2 ** 10;
const jsonRpcKeys = new Set(['jsonrpc', 'id', 'method', 'params']);
/** Any other parameter, such as `task`, `inputResponses` or `requestState`, requests more than a plain result. */
const plainParamKeys = new Set(['name', 'arguments', '_meta']);

export function parseToolCall({ fields }: RpcRequest): ParsedToolCall {
  const params = splitMembers(fields.get('params'));
  const name = parseBytes(params.get('name'));
  const tool = typeof name === 'string' ? name : '';
  const bytes = params.get('arguments');
  const args = bytes && bytes.length <= maxArgumentBytes && !exceedsMaxDepth(bytes) ? parseBytes(bytes) : undefined;
  if (!bytes || !isObject(args)) return { tool, args: {}, isMatchable: false };
  const hasOnlyKnownKeys =
    [...fields.keys()].every((key) => jsonRpcKeys.has(key)) &&
    [...params.keys()].every((key) => plainParamKeys.has(key));
  return { tool, args, isMatchable: hasOnlyKnownKeys && hasRoundTripNumbers(bytes) };
}

/** Returns undefined if the `tools/list` response is an error or malformed. */
export function parseToolPage(response: Message): ToolPage | undefined {
  const result = parseBytes(response.fields.get('result'));
  if (!isObject(result) || !Array.isArray(result.tools)) return undefined;
  const { tools, nextCursor } = result;
  return {
    tools: tools.filter(isToolDefinition),
    nextCursor: asString(nextCursor),
  };
}

export function isToolDefinition(value: unknown): value is ToolDefinition {
  return isObject(value) && typeof value.name === 'string';
}

/** Follows the cursors to the last page. `requestPage` sends one `tools/list` request. */
export async function fetchAllTools(
  requestPage: (params: { cursor?: string }) => Promise<Message>,
): Promise<ToolDefinition[]> {
  const tools = new Map<string, ToolDefinition>();
  const sentCursors = new Set<string | undefined>();
  let cursor: string | undefined;
  for (let pageCount = 0; pageCount < maxPages; pageCount++) {
    sentCursors.add(cursor);
    const response = await requestPage({ cursor });
    const page = parseToolPage(response);
    // Before 2026-07-28 a server could end its list with an empty cursor, and may reject that cursor with any error.
    if (!page && cursor === '') return [...tools.values()];
    if (!page) throw new Error(getResponseError(response));
    const previousCount = tools.size;
    for (const tool of page.tools) tools.set(tool.name, tool);
    cursor = page.nextCursor;
    const isCycle = sentCursors.has(cursor) && tools.size === previousCount;
    if (cursor === undefined || isCycle) return [...tools.values()];
  }
  throw new Error(`The tool list has more than ${maxPages} pages`);
}

export function getResponseError(response: Message): string {
  return asString(parseBytes(findMember(response.fields.get('error'), 'message'))) ?? 'The response is malformed';
}

export function toToolInfo({ name, annotations, inputSchema }: ToolDefinition): ToolInfo {
  const properties = isObject(inputSchema) && isObject(inputSchema.properties) ? inputSchema.properties : {};
  return {
    name,
    readOnly: isObject(annotations) && annotations.readOnlyHint === true,
    params: Object.keys(properties),
  };
}
