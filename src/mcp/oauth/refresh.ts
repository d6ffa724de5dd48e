import { OAuthError, refreshAuthorization } from '@modelcontextprotocol/client';
import { UserError } from '../../util/errors.ts';
import { type CredentialsFile, getCredentialsKey, toStoredTokens } from './credentials-file.ts';
import { fetchForLogin, summarizeOAuthError } from './discovery.ts';

/** After any other error the refresh token may still be valid, and is kept. */
const permanentErrorCodes = ['invalid_grant', 'invalid_client', 'unauthorized_client', 'invalid_token'];

/**
 * Replaces the access token `expiredToken`. A refresh token may be single-use, so the read, the token request and the
 * write happen under one lock. A second process then finds a different token, and sends no request.
 */
export function refreshAccessToken(file: CredentialsFile, expiredToken: string): Promise<void> {
  return file.update(async (credentials) => {
    if (credentials?.tokens?.access !== expiredToken || !credentials.tokens.refresh) return undefined;
    const { issuer, metadata, client, resource = getCredentialsKey(credentials.server) } = credentials;
    const request = { metadata, resource, clientInformation: client, refreshToken: credentials.tokens.refresh };
    try {
      const tokens = await refreshAuthorization(issuer, { ...request, fetchFn: fetchForLogin });
      return { ...credentials, tokens: toStoredTokens(tokens) };
    } catch (error) {
      if (error instanceof OAuthError && permanentErrorCodes.includes(error.code)) {
        // A lock can become stale while the machine sleeps, and another process may have saved new tokens since.
        return file.read()?.tokens?.access === expiredToken ? { ...credentials, tokens: undefined } : undefined;
      }
      throw new UserError(
        `The access token could not be refreshed; the next call retries: ${summarizeOAuthError(error)}`,
      );
    }
  });
}
