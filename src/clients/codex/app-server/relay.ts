// Relays messages between a client and `codex app-server`, byte for byte except for those handled here.
import type { Readable, Writable } from 'node:stream';
import { readMessages, writeMessage } from '../../../mcp/jsonrpc/framing.ts';
import { findMember, parseBytes } from '../../../mcp/jsonrpc/json-bytes.ts';
import {
  createRequest,
  createResultResponse,
  findParam,
  findStringParam,
  isRequest,
  isResponse,
  type Message,
  type RequestId,
  type RpcRequest,
  replaceMessagePart,
} from '../../../mcp/jsonrpc/message.ts';
import { withTimeout } from '../../../util/async.ts';
import { type Json, type JsonObject, toArray, toObject } from '../../../util/json.ts';
import { verifyTool } from '../../../verify/tool.ts';
import { sandboxServerName, sandboxToolName } from '../server-entries.ts';
import type { ThreadUpdate } from '../session/threads.ts';
import { type AppServerSessionOptions, AppServerSessions, observedNotifications } from './sessions.ts';

const describeTimeoutMs = 30_000;
/** A thread that overrides one of these keys runs commands in a way that Speculate cannot predict. */
const unsupportedConfigKey = /^(shell_environment_policy|hooks)\b/;

export interface StreamPair {
  input: Readable;
  output: Writable;
}

export class AppServerRelay {
  readonly #server: StreamPair;
  readonly #sessions: AppServerSessions;
  readonly #internalRequests = new Map<RequestId, (response: Message) => void>();
  /** The ids of the client's pending requests that open a thread. */
  readonly #openThreadRequestIds = new Set<RequestId>();
  /** Notifications that the client has opted out of, and that Speculate needs. */
  #suppressedNotifications: Json[] = [];
  #hasToolNameConflict = false;

  constructor(client: StreamPair, server: StreamPair, options: Omit<AppServerSessionOptions, 'describeThread'>) {
    this.#server = server;
    this.#sessions = new AppServerSessions({ ...options, describeThread: (thread) => this.#describeThread(thread) });
    pipeMessages(client, server, (message) => (isRequest(message) ? this.#rewriteClientRequest(message) : message));
    pipeMessages(server, client, (message) => (this.#consumeServerMessage(message) ? undefined : message));
  }

  close(): Promise<void> {
    return this.#sessions.close();
  }

  #rewriteClientRequest(message: RpcRequest): Message {
    const { id, method } = message;
    if (method === 'initialize') {
      const capabilities = toObject(parseBytes(findParam(message, 'capabilities')));
      const optedOutMethods = toArray(capabilities.optOutNotificationMethods);
      this.#suppressedNotifications = optedOutMethods.filter((name) => observedNotifications.includes(name));
      const optOutNotificationMethods = optedOutMethods.filter((name) => !observedNotifications.includes(name));
      // Dynamic tools are part of the experimental API.
      return setParam(message, 'capabilities', { ...capabilities, experimentalApi: true, optOutNotificationMethods });
    }
    if (method === 'turn/start')
      this.#sessions.setApprovalPolicy(
        findStringParam(message, 'threadId'),
        parseBytes(findParam(message, 'approvalPolicy')),
      );
    if (!/^thread\/(start|resume|fork)$/.test(method)) return message;
    if (Object.keys(toObject(parseBytes(findParam(message, 'config')))).some((key) => unsupportedConfigKey.test(key)))
      return message;
    const tools = toArray(parseBytes(findParam(message, 'dynamicTools')));
    this.#hasToolNameConflict ||= tools.some((tool) => toObject(tool).name === verifyTool.name);
    if (this.#hasToolNameConflict) return message;
    this.#openThreadRequestIds.add(id);
    if (method !== 'thread/start') return message;
    return setParam(message, 'dynamicTools', [...tools, { type: 'function', ...verifyTool }]);
  }

  /** Returns true if `message` must not be forwarded to the client. */
  #consumeServerMessage(message: Message): boolean {
    if (isResponse(message)) {
      if (this.#openThreadRequestIds.delete(message.id))
        this.#sessions.onThreadOpened(toObject(parseBytes(message.fields.get('result'))));
      this.#internalRequests.get(message.id)?.(message);
      return this.#internalRequests.delete(message.id);
    }
    const { method = '' } = message;
    const parseParams = () => toObject(parseBytes(message.fields.get('params')));
    if (isRequest(message)) {
      if (method !== 'item/tool/call' || this.#hasToolNameConflict) return false;
      const call = parseParams();
      if (call.tool !== verifyTool.name || call.namespace) return false;
      void this.#handleVerifyCall(message.id, call);
      return true;
    }
    if (observedNotifications.includes(method)) this.#sessions.onNotification(method, parseParams());
    if (method === 'mcpServer/startupStatus/updated' && parseParams().name === sandboxServerName) return true;
    return this.#suppressedNotifications.includes(method);
  }

  async #handleVerifyCall(id: RequestId, call: JsonObject): Promise<void> {
    const { text, isError } = await this.#sessions.runVerifyCall(call);
    const result = { success: !isError, contentItems: [{ type: 'inputText', text }] };
    writeMessage(this.#server.output, createResultResponse(id, result));
  }

  /** Codex gives a thread's exact sandbox only to MCP servers, so a hidden server echoes the sandbox state. */
  async #describeThread(threadId: string): Promise<ThreadUpdate> {
    const id = JSON.stringify(`speculate-${crypto.randomUUID()}`);
    const paramsJson = JSON.stringify({ threadId, server: sandboxServerName, tool: sandboxToolName, arguments: {} });
    const { promise: response, resolve } = Promise.withResolvers<Message>();
    this.#internalRequests.set(id, resolve);
    writeMessage(this.#server.output, createRequest(id, 'mcpServer/tool/call', paramsJson));
    const result = (await withTimeout(describeTimeoutMs, response))?.fields.get('result');
    return toObject(parseBytes(findMember(result, 'structuredContent'))) as ThreadUpdate;
  }
}

/** Drops a message if `transform` returns undefined, and forwards the original message if `transform` throws. */
function pipeMessages(
  source: StreamPair,
  destination: StreamPair,
  transform: (message: Message) => Message | undefined,
): void {
  destination.output.on('drain', () => source.input.resume());
  readMessages(source.input, {
    sendResponse: (response) => writeMessage(source.output, response),
    onMessage(message) {
      let transformedMessage: Message | undefined = message;
      try {
        transformedMessage = transform(message);
      } catch (error) {
        console.error('speculate: could not process an app-server message, and forwarded it unchanged.', error);
      }
      if (transformedMessage) writeMessage(destination.output, transformedMessage);
      if (destination.output.writableNeedDrain) source.input.pause();
    },
  });
}

/** Preserves the bytes of the other parameters. */
function setParam(message: Message, name: string, value: object): Message {
  const [oldValue, params, text] = [findParam(message, name), message.fields.get('params'), JSON.stringify(value)];
  if (oldValue) return replaceMessagePart(message, oldValue, text);
  const members = String(params).match(/^\{\s*(.*)\}$/s)?.[1];
  return members === undefined
    ? message
    : replaceMessagePart(message, params, `{"${name}":${text}${members && ','}${members}}`);
}
