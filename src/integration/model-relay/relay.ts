import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type ClientRequest, createServer, type IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { urlToHttpOptions } from 'node:url';
import { getTransport } from '../../platform/http-client.ts';
import { listenOnLoopback } from '../../platform/loopback.ts';
import { getErrorCode, getErrorMessage } from '../../util/errors.ts';
import type { TrafficMirror } from './traffic-mirror.ts';

export interface ModelRelay {
  /** The base URL to give to the client. */
  readonly url: string;
  close(): void;
}

/** Hop-by-hop headers. Every other header is forwarded with its case and its duplicates. */
const hopHeaders = /^(connection|keep-alive|proxy-connection|proxy-authorization)$/i;
/** Codex identifies a backend by this suffix. The rest of the path may contain a key, and is omitted from `url`. */
const backendPathSuffix = /(\/backend-api\/codex|\/v1)?$/;
const maxHeaderSize = 256 * 2 ** 10;
const probeTimeoutMs = 5000;

/** Throws unless `upstream` responds to a HEAD request without credentials, using the environment's proxy and CAs. */
export async function verifyRoute(upstream: URL): Promise<void> {
  const { request, options } = await getTransport(upstream);
  const probe = request(upstream, { ...options, method: 'HEAD', signal: AbortSignal.timeout(probeTimeoutMs) }).end();
  const createError = (reason: string) => new Error(`${upstream.host} cannot be reached (${reason})`);
  const [response] = await once(probe, 'response').catch((error) => {
    if (error.name === 'AbortError') throw createError(`timed out after ${probeTimeoutMs} ms`);
    const isTunnelRefused = getErrorCode(error) === 'ERR_PROXY_TUNNEL' && error.statusCode;
    throw createError(
      isTunnelRefused ? `a proxy returned ${error.statusCode}` : (getErrorCode(error) ?? getErrorMessage(error)),
    );
  });
  const { statusCode: status = 0 } = (response as IncomingMessage).resume();
  // Over plain HTTP, only the status shows that the response is the proxy's.
  if (upstream.protocol === 'http:' && [407, 502, 503, 504].includes(status)) {
    throw createError(`a proxy returned ${status}`);
  }
}

/**
 * Forwards each request below the relay's URL to `upstream` exactly once, and copies the bodies to `mirror`.
 * `previousUrl` is the URL of a relay that this one replaces.
 */
export async function startRelay(upstream: URL, mirror: TrafficMirror, previousUrl?: string): Promise<ModelRelay> {
  const transport = await getTransport(upstream);
  const { protocol, hostname, port } = urlToHttpOptions(upstream);
  const target = { ...transport.options, protocol, hostname, port, maxHeaderSize };
  const basePath = upstream.pathname.replace(/\/+$/, '');
  const previousRelayUrl = previousUrl === undefined ? undefined : new URL(previousUrl);
  // A web page can connect to a loopback port, but cannot know this random prefix.
  const prefix =
    previousRelayUrl?.pathname ?? `/${randomBytes(12).toString('hex')}${basePath.match(backendPathSuffix)?.[0]}`;
  const sockets = new Set<Socket>();

  function forwardRequest(
    request: IncomingMessage,
    response: ServerResponse,
    isUpgrade = false,
  ): ClientRequest | undefined {
    const { method, url = '' } = request;
    response.sendDate = false;
    if (!url.startsWith(prefix)) return void response.writeHead(404).end();
    const path = (basePath + url.slice(prefix.length)).replace(/^(?!\/)/, '/');
    const headers = createUpstreamHeaders(request, upstream.host, isUpgrade);
    const upstreamRequest = transport.request({ ...target, method, path, headers });
    upstreamRequest.on('response', (upstreamResponse) => forwardResponse(upstreamResponse, response));
    upstreamRequest.on('error', (error) => {
      if (response.headersSent) response.destroy();
      else
        sendBadGateway(response, `Speculate's relay got no response from ${upstream.host}: ${getErrorMessage(error)}`);
    });
    // The user's interrupt must reach the model, which would otherwise continue to generate.
    response.on('close', () => response.writableFinished || upstreamRequest.destroy());
    return upstreamRequest;
  }

  // A model response may take an hour, and closing an idle connection could race with the client's next request.
  const server = createServer({ maxHeaderSize, requestTimeout: 0, keepAliveTimeout: 0 });
  server.on('connection', (socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  server.on('request', (request, response) => {
    try {
      const upstreamRequest = forwardRequest(request, response);
      if (!upstreamRequest) return;
      request.pipe(upstreamRequest);
      mirror.mirrorExchange(request, upstreamRequest, response);
    } catch {
      response.destroy();
    }
  });
  server.on('upgrade', (request: IncomingMessage, socket: Socket, clientHead: Buffer) => {
    socket.on('error', () => {}).unshift(clientHead);
    const response = createUpgradeResponse(socket, request);
    try {
      forwardRequest(request, response, true)
        ?.on('upgrade', (upstreamResponse, upstreamSocket, head) => {
          response.detachSocket(socket);
          upstreamSocket.unshift(head);
          openTunnel(socket, upstreamSocket, upstreamResponse);
          mirror.mirrorWebSocket(request, upstreamResponse, socket, upstreamSocket);
        })
        .end();
    } catch {
      socket.destroy();
    }
  });
  const origin = await listenOnLoopback(server, Number(previousRelayUrl?.port ?? 0));
  return {
    url: origin + prefix,
    close() {
      server.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}

function listHeaderPairs({ rawHeaders }: IncomingMessage): [name: string, value: string][] {
  return rawHeaders.flatMap((name, index) => (index % 2 === 0 ? [[name, rawHeaders[index + 1] as string]] : []));
}

/** Returns an object, because the proxy agent drops headers that are given as an array. */
function createUpstreamHeaders(
  request: IncomingMessage,
  host: string,
  isUpgrade: boolean,
): Record<string, string | string[]> {
  const headers = new Map<string, [string, string | string[]]>();
  for (const [name, value] of listHeaderPairs(request)) {
    const key = name.toLowerCase();
    if (hopHeaders.test(key) && !(isUpgrade && key === 'connection')) continue;
    const existingHeader = headers.get(key);
    headers.set(key, [name, key === 'host' ? host : existingHeader ? [existingHeader[1], value].flat() : value]);
  }
  return Object.fromEntries(headers.values());
}

function forwardResponse(upstreamResponse: IncomingMessage, response: ServerResponse): void {
  upstreamResponse.on('error', () => response.destroy());
  try {
    const headers = listHeaderPairs(upstreamResponse).filter(([name]) => !hopHeaders.test(name));
    // Body bytes that arrived with the headers are sent with them.
    upstreamResponse.pipe(
      response.writeHead(upstreamResponse.statusCode as number, upstreamResponse.statusMessage, headers.flat()),
    );
    // Unlike `flushHeaders`, an empty write preserves non-ASCII bytes in a header.
    setImmediate(() => upstreamResponse.readableDidRead || response.writableEnded || response.write(Buffer.alloc(0)));
  } catch {
    response.destroy();
  }
}

/** The clients of both APIs display `error.message`, and decide whether to retry. */
function sendBadGateway(response: ServerResponse, message: string): void {
  response
    .writeHead(502, { 'content-type': 'application/json' })
    .end(JSON.stringify({ type: 'error', error: { type: 'api_error', message } }));
}

/** Carries the status of a rejected upgrade: Codex falls back to SSE on a 426, and reauthenticates on a 401. */
function createUpgradeResponse(socket: Socket, request: IncomingMessage): ServerResponse {
  const response = new ServerResponse(request);
  response.shouldKeepAlive = false;
  response.assignSocket(socket);
  socket.on('drain', () => response.emit('drain'));
  return response.on('finish', () => socket.destroySoon());
}

/** Forwards frames as bytes, so the two endpoints negotiate compression, ping and close directly. */
function openTunnel(clientSocket: Socket, upstreamSocket: Socket, upstreamResponse: IncomingMessage): void {
  const head = [
    `HTTP/1.1 101 ${upstreamResponse.statusMessage}`,
    ...listHeaderPairs(upstreamResponse).map((pair) => pair.join(': ')),
  ];
  clientSocket.write(`${head.join('\r\n')}\r\n\r\n`, 'latin1');
  const pipeSocket = (source: Socket, destination: Socket) => {
    source.setTimeout(0).setNoDelay().pipe(destination);
    source.on('error', () => {}).on('close', () => destination.destroySoon());
  };
  pipeSocket(clientSocket, upstreamSocket);
  pipeSocket(upstreamSocket, clientSocket);
}
