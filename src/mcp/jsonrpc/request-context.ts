import type { IncomingHttpHeaders } from 'node:http';
import { splitMembers } from './json-bytes.ts';
import { findParam, type Message } from './message.ts';

/** The metadata and headers of a request. An internal request copies them from a real request. */
export interface RequestContext {
  /** The `_meta` member as JSON text, unless empty. */
  meta: string | undefined;
  headers: IncomingHttpHeaders | undefined;
  /** A prefetched result is served only to a call with the same key. */
  key: string;
}

/** These keys identify or trace a single call, and do not affect its result. */
const perCallMetaKeys = new Set([
  'progressToken',
  'traceparent',
  'tracestate',
  'baggage',
  'io.modelcontextprotocol/logLevel',
]);
const perCallHeaderPattern = /^(mcp-(method|name|param-.*)|traceparent|tracestate|baggage|x-request-id)$/;

export function getRequestContext(request: Message, clientMetaKeys: readonly string[] = []): RequestContext {
  const members = [...splitMembers(findParam(request, '_meta'))]
    .filter(([name]) => !perCallMetaKeys.has(name) && !clientMetaKeys.includes(name))
    .map(([name, value]) => `${JSON.stringify(name)}:${value}`)
    .sort();
  const meta = members.length > 0 ? `"_meta":{${members.join()}}` : undefined;
  const stableHeaders = Object.entries(request.headers ?? {}).filter(([name]) => !perCallHeaderPattern.test(name));
  const key = JSON.stringify([meta, stableHeaders.toSorted()]);
  return { meta, headers: request.headers && Object.fromEntries(stableHeaders), key };
}

/** Returns `params` as JSON text, including the context's `_meta`. */
export function serializeParams({ meta }: RequestContext, params: object): string {
  const members = JSON.stringify(params).slice(1, -1);
  return `{${[members, meta].filter(Boolean).join()}}`;
}
