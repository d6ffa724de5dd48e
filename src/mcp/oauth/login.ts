import type { OAuthConfig } from '../../config/schema.ts';
import type { Settings } from '../../engine/settings.ts';
import { UserError } from '../../util/errors.ts';
import { listTools } from '../list-tools.ts';
import type { AuthChallenge, Credentials, UrlTarget } from '../transport/upstream.ts';
import { type LoginPrompt, logInWithBrowser } from './browser-login.ts';
import { openCredentialsFile, readLoginStatus } from './credentials-file.ts';
import { discoverAuthorizationServer, summarizeOAuthError } from './discovery.ts';
import { createStoredCredentials } from './stored-credentials.ts';

/** Whether the server responds 401 to a request with only the headers of `target`. Throws if unreachable. */
export async function needsLogin(target: UrlTarget): Promise<boolean> {
  return (await probeAuthorization(target)) !== undefined;
}

/** Whether the server accepts the stored credentials, refreshed if necessary, and no call needed a wider scope. */
export async function isLoggedIn(settings: Settings, target: UrlTarget): Promise<boolean> {
  if (!readLoginStatus(settings, target.url).loggedIn || openCredentialsFile(settings, target.url).read()?.wantedScope)
    return false;
  return (await probeAuthorization(target, createStoredCredentials(settings, target.url))) === undefined;
}

/** Starts a new login. Returns false, without prompting, if the server neither requires nor supports OAuth. */
export async function logIn(
  settings: Settings,
  target: UrlTarget,
  prompt: LoginPrompt,
  oauth?: OAuthConfig,
): Promise<boolean> {
  const { url } = target;
  const file = openCredentialsFile(settings, url);
  const previousCredentials = file.read();
  const unauthorizedChallenge = await probeAuthorization(target);
  // Some servers list their tools without authorization, and require a token only for calls.
  const authServer = await discoverAuthorizationServer(url, unauthorizedChallenge?.header).catch((error) => {
    if (unauthorizedChallenge)
      throw new UserError(`Cannot log in to ${new URL(url).host}: ${summarizeOAuthError(error)}.`);
  });
  if (!authServer || !(unauthorizedChallenge || authServer.resource)) return false;
  await logInWithBrowser({ url, file, authServer, previousCredentials, oauth, prompt }).catch((error) => {
    if (authServer.hasMetadata) throw error;
    throw new UserError(
      `${error.message} The server publishes no OAuth metadata, and may require a key in a header instead.`,
    );
  });
  return true;
}

/** Lists the tools, and returns the 401 challenge on failure. A user's `Authorization` header is never renewed. */
async function probeAuthorization(
  target: UrlTarget,
  storedCredentials?: Credentials,
): Promise<AuthChallenge | undefined> {
  let unauthorizedChallenge: AuthChallenge | undefined;
  const credentials: Credentials = {
    getAuthorization: async () => storedCredentials?.getAuthorization(),
    async renew(challenge) {
      const isRenewed = (await storedCredentials?.renew(challenge)) ?? false;
      if (challenge.status === 401) unauthorizedChallenge = challenge;
      return isRenewed;
    },
  };
  return listTools({ ...target, credentials }).then(
    () => undefined,
    (error) => unauthorizedChallenge ?? Promise.reject(error),
  );
}
