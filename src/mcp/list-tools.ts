import manifest from '../../package.json' with { type: 'json' };
import type { ToolInfo } from '../engine/events.ts';
import { withTimeout } from '../util/async.ts';
import { getErrorMessage, UserError } from '../util/errors.ts';
import {
  createErrorResponse,
  createNotification,
  createRequest,
  isRequest,
  isResponse,
  type Message,
  protocolVersionKey,
} from './jsonrpc/message.ts';
import { fetchAllTools, getResponseError, toToolInfo } from './tools.ts';
import { loadConnector } from './transport/connector.ts';
import type { ServerTarget } from './transport/upstream.ts';

const clientInfo = { name: manifest.name, version: manifest.version };
const statelessMeta = {
  [protocolVersionKey]: '2026-07-28',
  'io.modelcontextprotocol/clientInfo': clientInfo,
  'io.modelcontextprotocol/clientCapabilities': {},
};

/** Connects with the protocol version that the server supports, and lists its tools. Never opens a browser. */
export async function listTools(target: ServerTarget, timeoutMs = 30_000): Promise<ToolInfo[]> {
  let onResponse: (response: Message) => void = () => {};
  let exitResponse: Message | undefined;
  const upstream = (await loadConnector(target))({
    onMessage(message) {
      if (isResponse(message)) onResponse(message);
      else if (isRequest(message)) upstream.send(createErrorResponse(message.id, 'Not supported'), true);
    },
    onEnded({ reason }) {
      exitResponse = createErrorResponse(undefined, reason);
      onResponse(exitResponse);
    },
    onRenewed() {},
    getBackpressure: () => undefined,
  });
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(() => upstream.close());
  let sentCount = 0;
  const sendRequest = (method: string, params: object) =>
    new Promise<Message>((resolve) => {
      onResponse = resolve;
      if (exitResponse) resolve(exitResponse);
      else upstream.send(createRequest(String(++sentCount), method, JSON.stringify(params)), true);
    });

  async function fetchTools(): Promise<ToolInfo[]> {
    const initializeParams = { protocolVersion: '2025-11-25', capabilities: {}, clientInfo };
    const initializeResponse = await sendRequest('initialize', initializeParams);
    const hasSession = initializeResponse.fields.has('result');
    if (hasSession) upstream.send(createNotification('notifications/initialized'), true);
    else if (!(await sendRequest('server/discover', { _meta: statelessMeta })).fields.has('result'))
      throw new Error(getResponseError(initializeResponse));
    const tools = await fetchAllTools((params) =>
      sendRequest('tools/list', hasSession ? params : { ...params, _meta: statelessMeta }),
    );
    return tools.map(toToolInfo);
  }

  try {
    const tools = await withTimeout(timeoutMs, fetchTools());
    if (!tools) throw new Error(`The server did not respond within ${timeoutMs / 1000} s`);
    return tools;
  } catch (error) {
    throw new UserError(await redactCredentials(getErrorMessage(error), target));
  }
}

/** Some servers quote a rejected key in their error message. */
async function redactCredentials(text: string, target: ServerTarget): Promise<string> {
  if (!('url' in target)) return text;
  const token = (await target.credentials?.getAuthorization().catch(() => '')) ?? '';
  const values = [token, ...Object.values(target.headers ?? {}), ...new URL(target.url).searchParams.values()];
  const words = values.flatMap((value) => value.split(' ')).filter((word) => word.length > 3 && word !== 'Bearer');
  return words.reduce((redactedText, word) => redactedText.replaceAll(word, '***'), text);
}
