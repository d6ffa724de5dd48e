import {
  type AuthorizationServerMetadata,
  checkResourceAllowed,
  discoverOAuthServerInfo,
  extractWWWAuthenticateParams,
  type FetchLike,
} from '@modelcontextprotocol/client';
import { sendHttpRequest } from '../../platform/http-client.ts';
import { isLoopback } from '../../platform/loopback.ts';
import { getErrorCode, getErrorMessage, UserError } from '../../util/errors.ts';
import { MessageTooLargeError, readBody } from '../transport/http-streams.ts';
import { getCredentialsKey } from './credentials-file.ts';

const maxResponseBytes = 2 ** 20;
/** Shorter than the time that other processes wait for the lock during a refresh. */
const oauthRequestTimeoutMs = 15_000;

/** The issuer of tokens for an MCP server. */
export interface AuthorizationServer {
  issuer: string;
  metadata?: AuthorizationServerMetadata;
  resource?: string;
  /** The scope that the MCP server requests. */
  scope?: string;
  /** False if the server publishes no metadata, so that the default endpoints of protocol 2025-03-26 are assumed. */
  hasMetadata: boolean;
}

export function assertSecureUrl({ protocol, host }: URL): void {
  if (protocol === 'https:' || (protocol === 'http:' && isLoopback(host))) return;
  throw new UserError(`A login needs https except on loopback, but the URL is ${protocol}//${host}.`);
}

/** The SDK's `fetch`, so that OAuth requests use the same proxy and CAs as MCP requests. */
export const fetchForLogin: FetchLike = async (input, { method = 'GET', headers, body } = {}) => {
  const url = new URL(input);
  assertSecureUrl(url);
  const signal = AbortSignal.timeout(oauthRequestTimeoutMs);
  try {
    const response = await sendHttpRequest(url, {
      method,
      headers: Object.fromEntries(new Headers(headers)),
      body: body ? String(body) : undefined,
      signal,
    });
    const bytes = await readBody(response, maxResponseBytes).catch((error) => {
      response.destroy();
      throw error instanceof MessageTooLargeError ? new Error('the response exceeds the limit of 1 MiB') : error;
    });
    const { location, 'content-type': type } = response.headers;
    return new Response(bytes.length > 0 ? bytes : null, {
      status: response.statusCode,
      headers: { ...(location && { location }), ...(type && { 'content-type': type }) },
    });
  } catch (error) {
    const cause = signal.aborted
      ? `no response within ${oauthRequestTimeoutMs / 1000} s`
      : getErrorMessage(error) || getErrorCode(error);
    // The SDK's discovery treats any other error type as a missing document, and falls back to default endpoints.
    throw new TypeError(`${url.host}: ${cause}`);
  }
};

/** Returns one short line, because the SDK's messages can quote a whole error page. */
export function summarizeOAuthError(error: unknown): string {
  const text =
    error instanceof SyntaxError ? 'the response is not JSON' : getErrorMessage(error) || getErrorCode(error) || '';
  return text
    .replace(/Invalid OAuth error response.*/s, 'the response is not an OAuth error')
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .replace(/\.$/, '')
    .slice(0, 300);
}

export function parseChallenge(header: string | undefined) {
  // The SDK parses a header only if its first scheme is Bearer.
  const bearer = header?.match(/\bBearer .*/is)?.[0];
  return extractWWWAuthenticateParams(new Response(null, { headers: bearer ? { 'www-authenticate': bearer } : {} }));
}

/** `header` is the `WWW-Authenticate` header of the server's 401 or 403 response, if any. */
export async function discoverAuthorizationServer(url: string, header?: string): Promise<AuthorizationServer> {
  assertSecureUrl(new URL(url));
  const { resourceMetadataUrl, scope } = parseChallenge(header);
  const serverInfo = await discoverOAuthServerInfo(url, { resourceMetadataUrl, fetchFn: fetchForLogin });
  const { authorizationServerMetadata: metadata, resourceMetadata } = serverInfo;
  const resource = resourceMetadata?.resource;
  // Otherwise a server could obtain a token that is valid for another server.
  if (
    resource &&
    !checkResourceAllowed({ requestedResource: `${getCredentialsKey(url)}/`, configuredResource: resource })
  ) {
    throw new UserError(`The server requests a token for another resource, ${resource}`);
  }
  return {
    issuer: metadata?.issuer ?? serverInfo.authorizationServerUrl,
    metadata,
    resource,
    scope: scope ?? (resourceMetadata?.scopes_supported?.join(' ') || undefined),
    hasMetadata: Boolean(metadata ?? resourceMetadata),
  };
}
