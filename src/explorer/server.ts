import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage } from 'node:http';
import { isLoopback, listenOnLoopback, matchesSecret } from '../platform/loopback.ts';
import { getPackagePath } from '../platform/package-files.ts';
import { getErrorMessage, UserError } from '../util/errors.ts';
import { computeOverview, type SessionSource } from './sources.ts';

interface ExplorerResponse {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

const contentSecurityPolicy = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  "img-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // Makes the browser reject every conversion of a string to markup.
  "require-trusted-types-for 'script'",
];

const commonHeaders = {
  'content-type': 'text/plain; charset=utf-8',
  'content-security-policy': contentSecurityPolicy.join('; '),
  'x-content-type-options': 'nosniff',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-store',
};

const assetTypes = new Map([
  ['/page.js', 'text/javascript'],
  ['/page.css', 'text/css'],
  ['/icon.svg', 'image/svg+xml'],
]);

/**
 * Serves the explorer on loopback. `launchUrl` redirects to `url` only once, so it is safe on a browser's command line,
 * which other users can read.
 */
export async function serveExplorer(source: SessionSource, port = 0): Promise<{ url: string; launchUrl: string }> {
  const token = generateToken();
  let launchToken = generateToken();

  function handleRequest({ method, url = '', headers }: IncomingMessage): ExplorerResponse {
    // Any other host name indicates DNS rebinding. The port is not checked, because a tunnel may change it.
    if (!isLoopback(headers.host ?? '')) return { status: 403, body: 'Unknown host.' };
    if (method !== 'GET') return { status: 405, body: 'The explorer accepts only GET.', headers: { allow: 'GET' } };
    const { pathname, searchParams } = new URL(url, 'http://localhost');
    if (matchesSecret(searchParams.get('launchToken'), launchToken)) {
      launchToken = generateToken();
      return { status: 303, body: '', headers: { location: `/?token=${token}` } };
    }
    if (matchesSecret(searchParams.get('token'), token)) return routeRequest(source, pathname, searchParams);
    return { status: 403, body: 'Missing or invalid token. Open the complete URL that `speculate ui` printed.' };
  }

  const server = createServer((request, response) => {
    let result: ExplorerResponse;
    try {
      result = handleRequest(request);
    } catch (error) {
      result = { status: 500, body: getErrorMessage(error) };
    }
    response.writeHead(result.status, { ...commonHeaders, ...result.headers }).end(result.body);
  });
  const origin = await listenOnLoopback(server, port).catch((error) => {
    throw new UserError(`Cannot listen on port ${port}: ${getErrorMessage(error)}. Choose another with --port.`);
  });
  return { url: `${origin}/?token=${token}`, launchUrl: `${origin}/?launchToken=${launchToken}` };
}

function routeRequest(source: SessionSource, path: string, query: URLSearchParams): ExplorerResponse {
  const getIntegerParameter = (name: string) => Math.max(0, Number.parseInt(query.get(name) ?? '', 10) || 0);
  const contentType = assetTypes.get(path);
  if (contentType) return createOkResponse(contentType, readAsset(path));
  switch (path) {
    case '/':
      return createOkResponse('text/html', readAsset('/index.html').replaceAll('{token}', query.get('token') ?? ''));
    case '/api/sessions':
      return createJsonResponse(source.listSessions());
    case '/api/overview':
      return createJsonResponse(computeOverview(source.readUsage(getIntegerParameter('since'))));
    case '/api/trace':
      return createJsonResponse(source.readTrace(query.get('id') ?? '', getIntegerParameter('from')));
    default:
      return createJsonResponse(undefined);
  }
}

function readAsset(path: string): string {
  return readFileSync(getPackagePath(`dist/explorer${path}`), 'utf8');
}

function createJsonResponse(value: object | undefined): ExplorerResponse {
  return value ? createOkResponse('application/json', JSON.stringify(value)) : { status: 404, body: 'Not found.' };
}

function createOkResponse(contentType: string, body: string): ExplorerResponse {
  return { status: 200, body, headers: { 'content-type': `${contentType}; charset=utf-8` } };
}

function generateToken(): string {
  return randomBytes(24).toString('hex');
}
