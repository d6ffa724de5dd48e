import { resolve } from 'node:path';
import { computeScopeUnion, isStrictScopeSuperset } from '@modelcontextprotocol/client';
import type { OAuthConfig } from '../../config/schema.ts';
import { getErrorMessage, UserError } from '../../util/errors.ts';
import { quoteWords } from '../../util/text.ts';
import type { AuthChallenge } from '../transport/upstream.ts';
import { hasBrowser, type LoginPrompt, logInWithBrowser, openBrowser } from './browser-login.ts';
import { type CredentialsFile, type CredentialsRecord, getServerUrl } from './credentials-file.ts';
import {
  type AuthorizationServer,
  discoverAuthorizationServer,
  parseChallenge,
  summarizeOAuthError,
} from './discovery.ts';

/** A server that rejects credentials younger than this would also reject new ones. */
const recentLoginMs = 60_000;

export interface LoginOptions {
  oauth?: OAuthConfig;
  /** The `--config` path. The suggested command repeats the path, because the file may set the OAuth client. */
  configFile?: string;
}

export interface ReauthenticatorOptions extends LoginOptions {
  url: string;
  file: CredentialsFile;
  refreshToken(expiredToken: string): Promise<void>;
}

/** Handles a 401 or 403 by refreshing the token or, for a real call, by starting a login. */
export class Reauthenticator {
  readonly #options: ReauthenticatorOptions;
  #pendingLogin: Promise<void> | undefined;
  /** After a login that the user did not complete, the browser is not opened again. */
  #hasLoginFailed = false;

  constructor(options: ReauthenticatorOptions) {
    this.#options = options;
  }

  /** Returns whether the request should be retried. */
  handleChallenge(challenge: AuthChallenge): Promise<boolean> {
    return challenge.status === 401 ? this.#replaceToken(challenge) : this.#extendScope(challenge);
  }

  async #replaceToken({ header, rejectedAuthorization, isBackground }: AuthChallenge): Promise<boolean> {
    const { url, file, refreshToken } = this.#options;
    const authServer = await discoverAuthorizationServer(url, header).catch(
      (error) => new Error(summarizeOAuthError(error)),
    );
    const initialCredentials = file.read();
    const hasIssuerChanged =
      'issuer' in authServer && authServer.hasMetadata && authServer.issuer !== initialCredentials?.issuer;
    const isRejected = (credentials?: CredentialsRecord) =>
      `Bearer ${credentials?.tokens?.access}` === rejectedAuthorization;
    if (initialCredentials?.tokens && isRejected(initialCredentials) && !hasIssuerChanged)
      await refreshToken(initialCredentials.tokens.access);

    const credentials = file.read();
    const isUnchanged =
      isRejected(credentials) && credentials?.tokens?.issuedAt === initialCredentials?.tokens?.issuedAt;
    if (credentials?.tokens && !isUnchanged) return true;
    if (isBackground) return false;
    if (authServer instanceof Error) {
      // Without any indication of OAuth, the server's error message is more informative.
      if (!credentials && !parseChallenge(header).resourceMetadataUrl) return false;
      throw new UserError(`Cannot log in: ${authServer.message}.`);
    }
    if (!authServer.hasMetadata && !credentials) return false;
    if (!hasIssuerChanged && credentials?.tokens && Date.now() - credentials.loggedInAt < recentLoginMs) return false;
    const reason = credentials ? 'The credentials have expired.' : 'The server requires a login.';
    return this.#startLogin(authServer, credentials, reason);
  }

  async #extendScope({ header, isBackground }: AuthChallenge): Promise<boolean> {
    const { url, file } = this.#options;
    const { error, scope } = parseChallenge(header);
    const credentials = file.read();
    if (isBackground || !credentials || error !== 'insufficient_scope') return false;
    // Requesting the same scope again would yield an equivalent token.
    if (!isStrictScopeSuperset(scope, credentials.scope)) return false;
    const scopeUpdate = { wantedScope: computeScopeUnion(credentials.wantedScope, scope) };
    await file.update((currentCredentials) =>
      currentCredentials?.loggedInAt === credentials.loggedInAt ? { ...currentCredentials, ...scopeUpdate } : undefined,
    );
    const authServer = await discoverAuthorizationServer(url, header);
    return this.#startLogin(authServer, { ...credentials, ...scopeUpdate }, `The call requires the scope "${scope}".`);
  }

  async #startLogin(
    authServer: AuthorizationServer,
    previousCredentials: CredentialsRecord | undefined,
    reason: string,
  ): Promise<true> {
    const { url, file, oauth, configFile } = this.#options;
    const flags = configFile ? ['--config', resolve(configFile)] : [];
    const hint = `To log in, run: speculate auth ${quoteWords([getServerUrl(url), ...flags])}`;
    if (this.#hasLoginFailed || !hasBrowser()) throw new UserError(`${reason} ${hint}`);
    const prompt: LoginPrompt = {
      show(authorizationUrl) {
        console.error(`speculate: ${reason} Opening ${authorizationUrl}`);
        void openBrowser(authorizationUrl);
      },
    };
    this.#pendingLogin ??= logInWithBrowser({ url, file, authServer, previousCredentials, oauth, prompt })
      .catch((error) => {
        this.#hasLoginFailed = true;
        throw new UserError(`${getErrorMessage(error)} ${hint}`);
      })
      .finally(() => {
        this.#pendingLogin = undefined;
      });
    await this.#pendingLogin;
    return true;
  }
}
