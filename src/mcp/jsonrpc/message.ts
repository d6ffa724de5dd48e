import type { IncomingHttpHeaders } from 'node:http';
import type { Json } from '../../engine/operation.ts';
import { asString } from '../../util/json.ts';
import { createOutline, findMember, parseBytes, replacePart, splitMembers } from './json-bytes.ts';

/** A request id as JSON text, which keeps a 64-bit integer exact and distinguishes `1` from `"1"`. */
export type RequestId = string;

/** One JSON-RPC message. Only `bytes` is relayed; the other fields are for inspection. */
export interface Message {
  readonly bytes: Buffer;
  readonly fields: ReadonlyMap<string, Buffer>;
  readonly id?: RequestId;
  readonly method?: string;
  /** The HTTP headers of a client's message, or of a server's error response. */
  readonly headers?: IncomingHttpHeaders;
  /** The HTTP status of a server's error response. */
  readonly status?: number;
}

export type RpcRequest = Message & { id: RequestId; method: string };
export type RpcResponse = Message & { id: RequestId; method?: undefined };

export const maxMessageBytes = 256 * 2 ** 20;
export const messageTooLargeText = "The message exceeds Speculate's limit of 256 MiB";

const lazyParseThresholdBytes = 16_384;
const outlineBytes = 256;

export const errorCodes = {
  parse: -32700,
  invalidRequest: -32600,
  methodNotFound: -32601,
  invalidParams: -32602,
  internal: -32603,
  headerMismatch: -32020,
  missingCapability: -32021,
  unsupportedVersion: -32022,
  urlElicitation: -32042,
} as const;

export const protocolVersionKey = 'io.modelcontextprotocol/protocolVersion';

export function parseMessage(bytes: Buffer, http?: Pick<Message, 'headers' | 'status'>): Message {
  const largeResponse = bytes.length > lazyParseThresholdBytes && parseLargeResponse(bytes);
  if (largeResponse) return Object.assign(largeResponse, http);
  const fields = splitMembers(bytes);
  const method = parseBytes(fields.get('method'));
  return { ...http, bytes, fields, id: parseRequestId(fields.get('id')), method: asString(method) };
}

/** Reads the id from the ends of `bytes`, so that the response is relayed before its body is scanned. */
function parseLargeResponse(bytes: Buffer): RpcResponse | undefined {
  const outline = splitMembers(createOutline(bytes.subarray(0, outlineBytes), bytes.subarray(-outlineBytes)));
  const id = parseRequestId(outline.get('id'));
  if (id === undefined || !outline.has('result') || outline.has('method')) return undefined;
  let fields: Message['fields'] | undefined;
  return {
    bytes,
    id,
    get fields() {
      fields ??= splitMembers(bytes);
      return fields;
    },
  };
}

/** Peers decode and re-encode an id, so different encodings of one value are normalized to the same text. */
export function parseRequestId(bytes: Buffer | undefined): RequestId | undefined {
  const value = parseBytes(bytes);
  if (typeof value !== 'string' && typeof value !== 'number') return undefined;
  const text = String(bytes);
  return /^-?\d+$/.test(text) ? text : JSON.stringify(value);
}

export function isRequest(message: Message): message is RpcRequest {
  return message.id !== undefined && message.method !== undefined;
}

export function isResponse(message: Message): message is RpcResponse {
  return message.id !== undefined && message.method === undefined;
}

export function findParam(message: Message, ...path: string[]): Buffer | undefined {
  return findMember(message.fields.get('params'), ...path);
}

export function findStringParam(message: Message, ...path: string[]): string | undefined {
  return asString(parseBytes(findParam(message, ...path)));
}

/** Returns the protocol version in `_meta`, which only messages of the stateless protocol have. */
export function findStatelessVersion(message: Message): string | undefined {
  return findStringParam(message, '_meta', protocolVersionKey);
}

/** Returns the id of the request that `message` cancels, if `message` is a cancellation. */
export function findCancelledId(message: Message): RequestId | undefined {
  return message.method === 'notifications/cancelled' ? parseRequestId(findParam(message, 'requestId')) : undefined;
}

export function findErrorCode(response: Message): Json | undefined {
  return parseBytes(findMember(response.fields.get('error'), 'code'));
}

/** Returns a copy of `message` in which `text` replaces `part`. */
export function replaceMessagePart<M extends Message>(message: M, part: Buffer | undefined, text: string): M {
  const { bytes, headers, status } = message;
  return part ? (parseMessage(replacePart(bytes, part, text), { headers, status }) as M) : message;
}

export function replaceId<M extends Message>(message: M, id: RequestId): M {
  return replaceMessagePart(message, message.fields.get('id'), id);
}

/** `params` is JSON text. */
export function createRequest(
  id: RequestId,
  method: string,
  params: string,
  headers?: IncomingHttpHeaders,
): RpcRequest {
  return createMessage(`"id":${id},"method":"${method}","params":${params}`, { headers }) as RpcRequest;
}

export function createNotification(method: string, params?: object): Message {
  return parseMessage(Buffer.from(JSON.stringify({ jsonrpc: '2.0', method, params })));
}

export function createCancellation(id: RequestId, headers?: IncomingHttpHeaders): Message {
  return createMessage(`"method":"notifications/cancelled","params":{"requestId":${id}}`, { headers });
}

export function createResultResponse(id: RequestId, result: object): RpcResponse {
  return createMessage(`"id":${id},"result":${JSON.stringify(result)}`) as RpcResponse;
}

export function createErrorResponse(
  id: RequestId | undefined,
  message: string,
  code: number = errorCodes.internal,
): RpcResponse {
  return createMessage(`"id":${id ?? null},"error":${JSON.stringify({ code, message })}`) as RpcResponse;
}

function createMessage(members: string, http?: Pick<Message, 'headers'>): Message {
  return parseMessage(Buffer.from(`{"jsonrpc":"2.0",${members}}`), http);
}
