// In the stateless protocol, a POST repeats parts of its body in headers, and the server checks that they match.
import type { IncomingHttpHeaders } from 'node:http';
import type { Json } from '../../engine/operation.ts';
import { isObject } from '../../util/json.ts';
import { findMember, parseBytes, splitElements } from '../jsonrpc/json-bytes.ts';
import {
  findParam,
  findStatelessVersion,
  findStringParam,
  type Message,
  type RpcResponse,
  replaceMessagePart,
} from '../jsonrpc/message.ts';
import { isToolDefinition, type ToolDefinition } from '../tools.ts';

interface MirroredParam {
  header: string;
  path: string[];
}

const headerAnnotation = 'x-mcp-header';
const maxSchemaDepth = 64;
const nameParamsByMethod = new Map([
  ['tools/call', 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
  ['tasks/get', 'taskId'],
  ['tasks/update', 'taskId'],
  ['tasks/cancel', 'taskId'],
]);
/** These keywords contain data, in which the annotation's name has no meaning. */
const dataKeywords = new Set(['const', 'default', 'enum', 'examples']);
const base64ValuePattern = /^=\?base64\?(.*)\?=$/s;

export class MirroredHeaders {
  readonly #paramsByTool = new Map<string, MirroredParam[]>();

  /** Records the annotations in a `tools/list` response, and returns `response` without the tools with invalid ones. */
  recordToolList(response: RpcResponse): RpcResponse {
    const toolsBytes = findMember(response.fields.get('result'), 'tools');
    const tools = splitElements(toolsBytes);
    const validTools = tools.filter((bytes) => {
      const tool = parseBytes(bytes);
      return !isToolDefinition(tool) || this.#recordTool(tool);
    });
    return validTools.length === tools.length
      ? response
      : replaceMessagePart(response, toolsBytes, `[${validTools.join()}]`);
  }

  /** Returns no headers for a message of a session-based protocol version. */
  createHeaders(message: Message): Record<string, string> {
    const version = findStatelessVersion(message);
    if (version === undefined || message.method === undefined) return {};
    const nameParam = nameParamsByMethod.get(message.method);
    const name = nameParam && findStringParam(message, nameParam);
    const headers: Record<string, string> = {
      'mcp-protocol-version': encodeHeaderValue(version),
      'mcp-method': encodeHeaderValue(message.method),
    };
    if (name === undefined) return headers;
    headers['mcp-name'] = encodeHeaderValue(name);
    for (const { header, path } of (message.method === 'tools/call' && this.#paramsByTool.get(name)) || []) {
      const bytes = findParam(message, 'arguments', ...path);
      const value = parseBytes(bytes);
      if (value === undefined || typeof value === 'object') continue;
      // Decoding would round a 64-bit integer.
      headers[header] = encodeHeaderValue(
        String(typeof value === 'number' && /^-?\d+$/.test(String(bytes)) ? bytes : value),
      );
    }
    return headers;
  }

  /** Returns the name of a header that a client's message lacks, or that contradicts its body. */
  findMismatch(message: Message): string | undefined {
    const isMismatch = ([name, value]: [string, string]) => {
      const actual = message.headers?.[name];
      return typeof actual !== 'string' || encodeHeaderValue(decodeHeaderValue(actual)) !== value;
    };
    return Object.entries(this.createHeaders(message)).find(isMismatch)?.[0];
  }

  #recordTool({ name, inputSchema }: ToolDefinition): boolean {
    const annotations = [...listAnnotations(inputSchema, [], 0)];
    const params = annotations.filter((param) => param !== undefined);
    const isValid = new Set(params.map(({ header }) => header)).size === annotations.length;
    if (isValid) this.#paramsByTool.set(name, params);
    else console.error(`speculate: the tool ${JSON.stringify(name)} has an invalid ${headerAnnotation} annotation.`);
    return isValid;
  }
}

/** Yields undefined for an invalid annotation. `path` is undefined below any keyword other than `properties`. */
function* listAnnotations(
  schema: Json | undefined,
  path: string[] | undefined,
  depth: number,
): Generator<MirroredParam | undefined> {
  if (typeof schema !== 'object' || schema === null || depth > maxSchemaDepth) return;
  for (const [keyword, value] of Object.entries(schema)) {
    if (keyword === headerAnnotation) {
      const types = isObject(schema) ? [schema.type].flat().filter((type) => type !== 'null') : [];
      const isPrimitive =
        types.length > 0 && types.every((type) => type === 'string' || type === 'integer' || type === 'boolean');
      const isToken = typeof value === 'string' && /^[\w!#$%&'*+.^`|~-]+$/.test(value);
      yield path?.length && isPrimitive && isToken ? { header: `mcp-param-${value.toLowerCase()}`, path } : undefined;
    } else if (keyword === 'properties' && isObject(value)) {
      for (const [name, child] of Object.entries(value))
        yield* listAnnotations(child, path && [...path, name], depth + 1);
    } else if (!dataKeywords.has(keyword)) yield* listAnnotations(value, undefined, depth + 1);
  }
}

function encodeHeaderValue(value: string): string {
  const isHeaderSafe = /^[ -~]*$/.test(value) && value === value.trim() && !base64ValuePattern.test(value);
  return isHeaderSafe ? value : `=?base64?${Buffer.from(value).toString('base64')}?=`;
}

/** Returns malformed Base64 unchanged, so that the comparison fails. */
function decodeHeaderValue(value: string): string {
  const base64 = base64ValuePattern.exec(value)?.[1];
  const bytes = Buffer.from(base64 ?? '', 'base64');
  return bytes.toString('base64') === base64 ? bytes.toString() : value;
}

/** Whether the version header names the stateless protocol. Versions are ISO dates, so they compare as strings. */
export function hasStatelessVersion(headers: IncomingHttpHeaders | undefined): boolean {
  return String(headers?.['mcp-protocol-version'] ?? '') >= '2026-07-28';
}
