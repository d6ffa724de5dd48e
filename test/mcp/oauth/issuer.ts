// The mock MCP server behind a strict authorization server: PKCE, resource indicators and single-use refresh tokens.
import { createHash, randomUUID } from 'node:crypto';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { createTempDirectory, type Scope } from '../../harness/files.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { createMockListener } from '../../harness/mcp-server.ts';

export interface IssuerOptions {
  expiresIn?: number;
  /** Replaces fields of the issuer's metadata. */
  metadata?: object;
  resource?: string;
  /** The server publishes no protected resource metadata, and is its own issuer as in protocol 2025-03-26. */
  withoutResourceMetadata?: boolean;
  /** The issuer's metadata URLs return 404. */
  withoutIssuerMetadata?: boolean;
  /** The server rejects every token that lacks this scope. */
  requiredScope?: string;
  /** The user denies access. */
  deniesAccess?: boolean;
  /** The token endpoint responds with 503. */
  isUnavailable?: boolean;
  /** Awaited before the authorization endpoint and the token endpoint respond. */
  barrier?: Promise<unknown>;
}

/** `options` may be changed while the server runs. */
export async function startProtectedServer(scope: Scope, options: IssuerOptions = {}) {
  const activity = {
    registrationCount: 0,
    authorizeQueries: [] as URLSearchParams[],
    refreshCount: 0,
    rejectionCount: 0,
    secrets: [] as string[],
  };
  const codes = new Map<string, URLSearchParams>();
  const [accessTokens, refreshTokens] = [new Map<string, string>(), new Map<string, string>()];
  const mcpListener = createMockListener();
  const sendJson = (response: ServerResponse, body: object, status = 200) =>
    void response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));

  const getIssuerId = () => (options.withoutResourceMetadata ? origin : issuer);
  const getIssuerMetadata = () => ({
    issuer: getIssuerId(),
    authorization_endpoint: `${issuer}/authorize`,
    token_endpoint: `${issuer}/token`,
    registration_endpoint: `${issuer}/register`,
    response_types_supported: ['code'],
    code_challenge_methods_supported: ['S256'],
    authorization_response_iss_parameter_supported: true,
    ...options.metadata,
  });

  async function handleAuthorize(query: URLSearchParams, response: ServerResponse) {
    activity.authorizeQueries.push(query);
    await options.barrier;
    const code = randomUUID();
    codes.set(code, query);
    const redirectParams = {
      ...(options.deniesAccess ? { error: 'access_denied' } : { code }),
      state: `${query.get('state')}`,
    };
    const location = `${query.get('redirect_uri')}?${new URLSearchParams({ ...redirectParams, iss: getIssuerId() })}`;
    response.writeHead(302, { location }).end();
  }

  /** Consumes a single-use grant, and returns its scope, or undefined if the grant is invalid. */
  function redeemGrant(form: URLSearchParams): string | undefined {
    const [refreshToken, code] = [form.get('refresh_token') ?? '', form.get('code') ?? ''];
    const [grantedScope, authorizeQuery] = [refreshTokens.get(refreshToken), codes.get(code)];
    refreshTokens.delete(refreshToken);
    codes.delete(code);
    if (form.get('resource') !== url) return undefined;
    if (!authorizeQuery) return grantedScope;
    const challenge = createHash('sha256')
      .update(`${form.get('code_verifier')}`)
      .digest('base64url');
    const isValid =
      challenge === authorizeQuery.get('code_challenge') &&
      form.get('redirect_uri') === authorizeQuery.get('redirect_uri');
    return isValid ? (authorizeQuery.get('scope') ?? '') : undefined;
  }

  async function handleToken(request: IncomingMessage, response: ServerResponse) {
    if (options.isUnavailable) return void response.writeHead(503).end('<html>Back soon</html>');
    const form = new URLSearchParams(await text(request));
    const grantedScope = redeemGrant(form);
    if (form.has('refresh_token')) activity.refreshCount++;
    await options.barrier;
    if (grantedScope === undefined) return sendJson(response, { error: 'invalid_grant' }, 400);
    const [access_token, refresh_token] = [randomUUID(), randomUUID()];
    accessTokens.set(`Bearer ${access_token}`, grantedScope);
    refreshTokens.set(refresh_token, grantedScope);
    activity.secrets.push(access_token, refresh_token);
    sendJson(response, { access_token, refresh_token, token_type: 'Bearer', expires_in: options.expiresIn ?? 3600 });
  }

  const issuer: string = await listenForTest(
    scope,
    createServer(async (request, response) => {
      const { pathname, searchParams } = new URL(request.url ?? '', issuer);
      if (pathname === '/authorize') return handleAuthorize(searchParams, response);
      if (pathname === '/token') return handleToken(request, response);
      if (pathname === '/register') {
        return sendJson(
          response,
          { ...JSON.parse(await text(request)), client_id: `client-${++activity.registrationCount}` },
          201,
        );
      }
      sendJson(response, getIssuerMetadata(), options.withoutIssuerMetadata ? 404 : 200);
    }),
  );

  const origin: string = await listenForTest(
    scope,
    createServer((request, response) => {
      if (request.url?.startsWith('/.well-known/')) {
        if (options.withoutResourceMetadata)
          return sendJson(response, getIssuerMetadata(), request.url.includes('protected-resource') ? 404 : 200);
        return sendJson(response, {
          resource: options.resource ?? url,
          authorization_servers: [issuer],
          scopes_supported: ['read'],
        });
      }
      const grantedScope = accessTokens.get(request.headers.authorization ?? '');
      const requiredScope = options.requiredScope ?? 'read';
      if (grantedScope?.split(' ').includes(requiredScope)) return mcpListener(request, response);
      if (request.method === 'POST') activity.rejectionCount++;
      const metadataParam = `resource_metadata="${origin}/.well-known/oauth-protected-resource/mcp"`;
      const scopeErrorParams =
        grantedScope === undefined ? '' : `error="insufficient_scope", scope="${requiredScope}", `;
      response
        .writeHead(scopeErrorParams ? 403 : 401, { 'www-authenticate': `Bearer ${scopeErrorParams}${metadataParam}` })
        .end();
    }),
  );
  const url: string = `${origin}/mcp`;
  return {
    url,
    issuer,
    options,
    activity,
    expireTokens: () => accessTokens.clear(),
    revokeRefreshTokens: () => refreshTokens.clear(),
  };
}

/** Returns a value for `BROWSER`: a program that follows every redirect, as for a user who is already logged in. */
export function createFakeBrowser(scope: Scope): string {
  const script = `#!${process.execPath}\nfetch(process.argv[2]).catch(() => {});\n`;
  return join(createTempDirectory(scope, { browser: script }), 'browser');
}
