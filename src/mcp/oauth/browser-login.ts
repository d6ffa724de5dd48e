import { randomBytes } from 'node:crypto';
import { createServer } from 'node:http';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  computeScopeUnion,
  exchangeAuthorization,
  type OAuthClientInformationMixed,
  registerClient,
  startAuthorization,
  validateAuthorizationResponseIssuer,
} from '@modelcontextprotocol/client';
import { check, lock } from 'proper-lockfile';
import type { OAuthConfig } from '../../config/schema.ts';
import { createPrivateDirectory } from '../../platform/files.ts';
import { listenOnLoopback } from '../../platform/loopback.ts';
import { withTimeout } from '../../util/async.ts';
import { getErrorCode, getErrorMessage, UserError } from '../../util/errors.ts';
import { expandVariables } from '../transport/target.ts';
import {
  type CredentialsFile,
  type CredentialsRecord,
  getCredentialsKey,
  getServerUrl,
  toStoredTokens,
} from './credentials-file.ts';
import {
  type AuthorizationServer,
  assertSecureUrl,
  fetchForLogin as fetchFn,
  summarizeOAuthError,
} from './discovery.ts';

const loginTimeoutMs = 300_000;
const lockOptions = { realpath: false, stale: 10_000, onCompromised: () => {} };

/** The user interface of a login. */
export interface LoginPrompt {
  /** Directs the user to `url`. `submitRedirectUrl` returns whether a pasted URL belongs to this login. */
  show(url: URL, submitRedirectUrl: (url: string) => boolean): void;
  /** Called when this process waits for a login that another process has started. */
  onWaiting?(): void;
}

export interface LoginRequest {
  url: string;
  file: CredentialsFile;
  authServer: AuthorizationServer;
  /** The stored credentials that were insufficient. If they have been replaced since, the new ones are used. */
  previousCredentials: CredentialsRecord | undefined;
  oauth?: OAuthConfig;
  prompt: LoginPrompt;
}

/** The loopback endpoint to which the browser is redirected after authorization. */
interface RedirectListener extends Disposable {
  uri: string;
  state: string;
  /** The query of the first redirect that has the expected `state`. */
  callbackParams: Promise<URLSearchParams>;
  /** Accepts a redirect URL that the user pasted. Returns false if the URL does not belong to this login. */
  acceptUrl(url: string): boolean;
}

/** Over SSH, in CI and without a display, no browser is visible unless `BROWSER` names one. */
export function hasBrowser({ BROWSER, CI, SSH_CONNECTION, DISPLAY, WAYLAND_DISPLAY, WSL_DISTRO_NAME } = process.env) {
  if (BROWSER) return BROWSER !== 'none';
  if (CI || SSH_CONNECTION) return false;
  return process.platform !== 'linux' || Boolean(DISPLAY || WAYLAND_DISPLAY || WSL_DISTRO_NAME);
}

/** Ignores failures, because the caller also prints the URL. */
export async function openBrowser(url: URL): Promise<void> {
  const { default: open } = await import('open');
  const name = process.env.BROWSER;
  await open(url.href, name ? { app: { name } } : {}).then(
    (child) => child.on('error', () => {}),
    () => {},
  );
}

async function listenForRedirect(port = 0): Promise<RedirectListener> {
  const state = randomBytes(24).toString('base64url');
  const { promise: callbackParams, resolve } = Promise.withResolvers<URLSearchParams>();
  const acceptUrl = (url: string) => {
    const query = new URLSearchParams(url.match(/\?([^#\s'"]*)/)?.[1]);
    const isExpected = query.get('state') === state && (query.has('code') || query.has('error'));
    if (isExpected) resolve(query);
    return isExpected;
  };
  const server = createServer((request, response) => {
    const isExpected = acceptUrl(request.url ?? '');
    response.writeHead(isExpected ? 200 : 400, { 'content-type': 'text/plain', connection: 'close' });
    response.end(isExpected ? 'Speculate received the response. You can close this tab.' : 'Unexpected login state.');
  });
  const origin = await listenOnLoopback(server, port).catch((error) => {
    throw new UserError(`Cannot listen for the OAuth redirect: ${getErrorMessage(error)}`);
  });
  return {
    uri: `${origin}/callback`,
    state,
    callbackParams,
    acceptUrl,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}

/** Concurrent processes that need credentials for the same server share one login. */
export async function logInWithBrowser(request: LoginRequest): Promise<void> {
  const { url, file, previousCredentials, prompt } = request;
  const isReplaced = () =>
    (file.read()?.loggedInAt ?? previousCredentials?.loggedInAt) !== previousCredentials?.loggedInAt;
  // A separate lock, because token refreshes need the file's lock during the minutes that a login can take.
  const lockPath = `${file.path}.browser`;
  createPrivateDirectory(dirname(lockPath));
  try {
    const release = await lock(lockPath, lockOptions).catch((error) => {
      if (getErrorCode(error) !== 'ELOCKED') throw error;
    });
    if (release) {
      await using cleanup = new AsyncDisposableStack();
      cleanup.defer(() => release().catch(() => {}));
      const credentials = isReplaced() ? undefined : await runAuthorizationFlow(request);
      await file.update(() => credentials);
      return;
    }
    prompt.onWaiting?.();
    while (await check(lockPath, lockOptions)) await sleep(100);
    if (!isReplaced()) throw new Error('the login that another process started was not completed; try again');
  } catch (error) {
    throw new UserError(`Cannot log in to ${new URL(url).host}: ${summarizeOAuthError(error)}.`);
  }
}

async function runAuthorizationFlow(request: LoginRequest): Promise<CredentialsRecord> {
  assertPkceSupport(request.authServer);
  const { issuer, metadata, resource = getCredentialsKey(request.url) } = request.authServer;
  const scope = computeScope(request);
  using redirect = await listenForRedirect(request.oauth?.callbackPort);
  const client = await obtainClient(request, redirect, scope);
  const commonOptions = { metadata, resource, clientInformation: client };
  const { uri, state } = redirect;
  const authorization = await startAuthorization(issuer, { ...commonOptions, scope, state, redirectUrl: uri });
  // The server controls this URL, and the operating system would open any scheme.
  assertSecureUrl(authorization.authorizationUrl);
  request.prompt.show(authorization.authorizationUrl, redirect.acceptUrl);
  const callbackParams = await withTimeout(loginTimeoutMs, redirect.callbackParams);
  if (!callbackParams) throw new Error(`the browser was not redirected within ${loginTimeoutMs / 60_000} minutes`);
  const iss = callbackParams.get('iss') ?? undefined;
  const issParameterSupported = metadata?.authorization_response_iss_parameter_supported === true;
  validateAuthorizationResponseIssuer({ iss, expectedIssuer: issuer, issParameterSupported });
  const authorizationCode = callbackParams.get('code');
  const errorText = callbackParams.get('error_description') ?? callbackParams.get('error');
  if (!authorizationCode) throw new Error(`authorization was denied (${errorText})`);
  const { codeVerifier } = authorization;
  const exchangeOptions = { ...commonOptions, authorizationCode, iss, codeVerifier, redirectUri: uri, fetchFn };
  const tokens = toStoredTokens(await exchangeAuthorization(issuer, exchangeOptions));
  const server = getServerUrl(request.url);
  return { server, issuer, metadata, resource, client, scope, tokens, loggedInAt: Date.now() };
}

/** A server without any metadata follows protocol 2025-03-26, which requires PKCE without advertising support. */
function assertPkceSupport({ issuer, metadata, hasMetadata }: AuthorizationServer): void {
  if (!hasMetadata || metadata?.code_challenge_methods_supported?.includes('S256')) return;
  throw new Error(`${issuer} does not list S256 in code_challenge_methods_supported, and may not enforce PKCE`);
}

/** Returns the configured scope, or else the server's, merged with the scope of the previous credentials. */
function computeScope({ authServer, previousCredentials, oauth }: LoginRequest): string | undefined {
  const sameIssuerCredentials = previousCredentials?.issuer === authServer.issuer ? previousCredentials : undefined;
  const scope = computeScopeUnion(
    sameIssuerCredentials?.scope,
    sameIssuerCredentials?.wantedScope,
    oauth?.scope ?? authServer.scope,
  );
  const supportsOfflineAccess = scope && authServer.metadata?.scopes_supported?.includes('offline_access');
  return supportsOfflineAccess ? computeScopeUnion(scope, 'offline_access') : scope;
}

/** Registers a new client for each login: for a deleted client, an issuer shows an error page and never redirects. */
async function obtainClient(
  { authServer: { issuer, metadata }, oauth = {}, previousCredentials }: LoginRequest,
  redirect: RedirectListener,
  scope: string | undefined,
): Promise<OAuthClientInformationMixed> {
  const { clientId, clientSecret, clientMetadataUrl } = oauth;
  if (clientId) {
    if (previousCredentials?.client.client_id === clientId && previousCredentials.issuer !== issuer) {
      throw new Error(
        `the issuer is now ${issuer}, but oauth.clientId belongs to ${previousCredentials.issuer}. If the change is expected, run \`speculate auth --forget\` for this server first`,
      );
    }
    return { client_id: clientId, client_secret: clientSecret && expandVariables(clientSecret, 'oauth.clientSecret') };
  }
  if (clientMetadataUrl && metadata?.client_id_metadata_document_supported) return { client_id: clientMetadataUrl };
  if (metadata && !metadata.registration_endpoint) {
    throw new Error(
      `${issuer} does not support dynamic client registration. Register a client there, and set oauth.clientId for this server in the config`,
    );
  }
  const methods = metadata?.token_endpoint_auth_methods_supported ?? ['none'];
  const clientMetadata = {
    client_name: 'Speculate',
    application_type: 'native',
    redirect_uris: [redirect.uri],
    grant_types: ['authorization_code', 'refresh_token'],
    response_types: ['code'],
    token_endpoint_auth_method: ['none', 'client_secret_basic', 'client_secret_post'].find((method) =>
      methods.includes(method),
    ),
  };
  return registerClient(issuer, { metadata, clientMetadata, scope, fetchFn });
}
