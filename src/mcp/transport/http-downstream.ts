import { randomUUID } from 'node:crypto';
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from 'node:http';
import { isLoopback, listenOnLoopback, matchesSecret } from '../../platform/loopback.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { createErrorResponse, errorCodes, isResponse, type Message, parseMessage } from '../jsonrpc/message.ts';
import type { ProxyHandle } from '../relay.ts';
import { type ChannelOptions, HttpChannel } from './http-channel.ts';
import { MessageTooLargeError, readBody, writeJsonResponse } from './http-streams.ts';
import { hasStatelessVersion } from './mirrored-headers.ts';

/** Each session may have a server process. Beyond this limit, the least recently used idle session is closed. */
const maxSessions = 32;
/** Headers for the hop to the proxy. All others, including `Authorization`, are forwarded to an HTTP server. */
const hopHeaderPattern =
  /^(host|origin|connection|keep-alive|te|trailer|upgrade|expect|proxy-.*|transfer-encoding|content-.*|accept(-encoding)?|mcp-session-id|last-event-id)$/;

export interface HttpProxyHandle extends ProxyHandle {
  /** The path is a secret that denies access to other local users. */
  readonly url: string;
}

/** Serves Streamable HTTP on a free loopback port. */
export async function serveHttp(options: ChannelOptions): Promise<HttpProxyHandle> {
  const path = `/${randomUUID()}/mcp`;
  /** Ordered from least to most recently used. */
  const sessions = new Map<string, HttpChannel>();
  const { promise: done, resolve: resolveDone } = Promise.withResolvers<number>();
  let isClosing = false;
  let hasReceivedRequest = false;
  // Opened eagerly, so that a server's failure to start is reported immediately.
  let sharedChannel: HttpChannel | undefined = openChannel();

  function openChannel(): HttpChannel {
    const channel = new HttpChannel(options, ({ reason, exitCode }) => {
      const isCurrent = channel === sharedChannel || sessions.has(channel.sessionId ?? '');
      if (isClosing || !isCurrent) return;
      console.error(`speculate: ${reason}`);
      if (!hasReceivedRequest) resolveDone(exitCode);
      void closeChannel(channel);
    });
    return channel;
  }

  function closeChannel(channel: HttpChannel): Promise<void> {
    if (channel === sharedChannel) sharedChannel = undefined;
    sessions.delete(channel.sessionId ?? '');
    return channel.close();
  }

  function beginSession(message: Message, response: ServerResponse): void {
    if (sessions.size >= maxSessions) {
      const idleChannel = [...sessions.values()].find(({ isBusy }) => !isBusy);
      if (!idleChannel)
        return void rejectRequest(response, 503, `Speculate serves at most ${maxSessions} sessions at a time`);
      void closeChannel(idleChannel);
    }
    const channel = sharedChannel?.isUnused ? sharedChannel : openChannel();
    if (channel === sharedChannel) sharedChannel = undefined;
    channel.sessionId = randomUUID();
    sessions.set(channel.sessionId, channel);
    channel.handlePost(message, response.setHeader('mcp-session-id', channel.sessionId));
  }

  async function handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method, headers } = request;
    if (!isLoopbackRequest(headers)) return rejectRequest(response, 403, 'Only local clients are served');
    if (!matchesSecret(request.url?.split('?')[0], path)) return rejectRequest(response, 404, 'Not found');
    hasReceivedRequest = true;
    const message = parseMessage(await readBody(request), { headers: filterForwardedHeaders(headers) });
    if (method === 'POST' && message.method === 'initialize' && message.id && !hasStatelessVersion(headers))
      return beginSession(message, response);
    const id = hasStatelessVersion(headers) ? undefined : headers['mcp-session-id']?.toString();
    const session = sessions.get(id ?? '');
    if (id && !session) return rejectRequest(response, 404, 'Session not found');
    if (id && session && sessions.delete(id)) sessions.set(id, session);
    if (method === 'GET' && session) return session.openSessionStream(response);
    if (method === 'DELETE' && session) return closeChannel(session).then(() => void response.end());
    if (method !== 'POST') return rejectRequest(response.setHeader('allow', 'POST'), 405, 'Method not allowed');
    if (message.method === undefined && !isResponse(message)) {
      return writeJsonResponse(
        response,
        400,
        createErrorResponse(undefined, 'The body must be one JSON-RPC message', errorCodes.parse),
      );
    }
    if (!session) sharedChannel ??= openChannel();
    (session ?? sharedChannel)?.handlePost(message, response);
  }

  // Only clients close idle connections. Otherwise a request could race with the close.
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
    handleRequest(request, response).catch((error) =>
      rejectRequest(response, error instanceof MessageTooLargeError ? 413 : 500, getErrorMessage(error)),
    );
  });
  return {
    url: (await listenOnLoopback(server)) + path,
    done,
    async close() {
      isClosing = true;
      server.close();
      await Promise.all([...sessions.values(), sharedChannel].map((channel) => channel && closeChannel(channel)));
      server.closeAllConnections();
    },
  };
}

/** A web page can reach loopback through DNS rebinding, but cannot set these headers. */
function isLoopbackRequest({ host = '', origin }: IncomingHttpHeaders): boolean {
  return isLoopback(host) && (origin === undefined || isLoopback(origin.replace(/^https?:\/\//, '')));
}

function filterForwardedHeaders(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !hopHeaderPattern.test(name)));
}

function rejectRequest(response: ServerResponse, status: number, errorText: string): void {
  if (response.headersSent) response.destroy();
  else writeJsonResponse(response, status, createErrorResponse(undefined, errorText, errorCodes.invalidRequest));
}
