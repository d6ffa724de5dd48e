import { findParam, findStringParam, type Message } from './jsonrpc/message.ts';

/** The key of a session id, and a second key whose presence shows that the id was set by this client. */
interface SessionKeys {
  id: string;
  marker: string;
}

/** How one agent client appears to its MCP servers. */
export interface McpClientDescriptor {
  /** The session name is `<sessionPrefix>-<id>`. */
  sessionPrefix: string;
  sessionVariables?: SessionKeys;
  sessionMetaKeys?: SessionKeys;
  /** `_meta` keys that identify a single call, and do not affect its result. */
  perCallMetaKeys: readonly string[];
}

export function findSessionInEnvironment(clients: readonly McpClientDescriptor[]): string | undefined {
  for (const { sessionPrefix, sessionVariables: keys } of clients) {
    const id = keys && process.env[keys.marker] && process.env[keys.id];
    if (id) return `${sessionPrefix}-${id}`;
  }
  return undefined;
}

export function findSessionInRequest(clients: readonly McpClientDescriptor[], request: Message): string | undefined {
  for (const { sessionPrefix, sessionMetaKeys: keys } of clients) {
    const id = keys && findParam(request, '_meta', keys.marker) && findStringParam(request, '_meta', keys.id);
    if (id) return `${sessionPrefix}-${id}`;
  }
  return undefined;
}
