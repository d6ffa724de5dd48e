import { existsSync, statSync } from 'node:fs';
import type { Settings } from '../../engine/settings.ts';
import type { AuthChallenge, Credentials } from '../transport/upstream.ts';
import {
  type CredentialsFile,
  type CredentialsRecord,
  openCredentialsFile,
  type StoredTokens,
} from './credentials-file.ts';
import type { LoginOptions, Reauthenticator } from './reauthenticator.ts';

/** A token is refreshed this long before its expiry, or after 90% of a shorter lifetime. */
const refreshMarginMs = 60_000;
const refreshRetryDelayMs = 30_000;

/** Returns the credentials for `url`, which all processes share. The OAuth library is loaded on demand. */
export function createStoredCredentials(
  settings: Settings,
  url: string,
  options: LoginOptions = {},
): StoredCredentials {
  return new StoredCredentials(openCredentialsFile(settings, url), url, options);
}

export class StoredCredentials implements Credentials {
  readonly #file: CredentialsFile;
  readonly #url: string;
  readonly #options: LoginOptions;
  #cache: { fingerprint: string; record?: CredentialsRecord } = { fingerprint: '' };
  #pendingRefresh: Promise<void> | undefined;
  #refreshFailedAt = 0;
  #reauthenticator: Reauthenticator | undefined;

  constructor(file: CredentialsFile, url: string, options: LoginOptions) {
    this.#file = file;
    this.#url = url;
    this.#options = options;
  }

  async getAuthorization(): Promise<string | undefined> {
    const tokens = this.#readCredentials()?.tokens;
    if (tokens?.refresh && isRefreshDue(tokens) && Date.now() - this.#refreshFailedAt > refreshRetryDelayMs) {
      // The old token may still be accepted. If not, the resulting 401 reports the refresh error.
      await this.#refreshToken(tokens.access).catch(() => {
        this.#refreshFailedAt = Date.now();
      });
    }
    return this.#getHeader();
  }

  async renew(challenge: AuthChallenge): Promise<boolean> {
    const hasNewToken = () => ![undefined, challenge.rejectedAuthorization].includes(this.#getHeader());
    if (hasNewToken()) return true;
    if (challenge.isBackground && !this.#readCredentials()?.tokens?.refresh) return false;
    const { Reauthenticator } = await import('./reauthenticator.ts');
    const refreshToken = (expiredToken: string) => this.#refreshToken(expiredToken);
    this.#reauthenticator ??= new Reauthenticator({ ...this.#options, url: this.#url, file: this.#file, refreshToken });
    return (await this.#reauthenticator.handleChallenge(challenge)) || hasNewToken();
  }

  /** Await this before exiting: an interrupted refresh can lose a single-use refresh token. */
  async waitForRefresh(): Promise<void> {
    await this.#pendingRefresh?.catch(() => {});
  }

  #refreshToken(expiredToken: string): Promise<void> {
    this.#pendingRefresh ??= import('./refresh.ts')
      .then(({ refreshAccessToken }) => refreshAccessToken(this.#file, expiredToken))
      .finally(() => {
        this.#pendingRefresh = undefined;
      });
    return this.#pendingRefresh;
  }

  #getHeader(): string | undefined {
    const tokens = this.#readCredentials()?.tokens;
    return tokens && `Bearer ${tokens.access}`;
  }

  /** Checks the file on every call, so that a login or `--forget` in another process applies to the next request. */
  #readCredentials(): CredentialsRecord | undefined {
    // An inaccessible state directory means no credentials, and must not fail a server that requires none.
    const stats = existsSync(this.#file.path) ? statSync(this.#file.path, { throwIfNoEntry: false }) : undefined;
    const fingerprint = stats ? `${stats.ino} ${stats.ctimeMs}` : '';
    if (fingerprint !== this.#cache.fingerprint) this.#cache = { fingerprint, record: this.#file.read() };
    return this.#cache.record;
  }
}

function isRefreshDue({ issuedAt, expiresAt }: StoredTokens): boolean {
  return expiresAt !== undefined && Date.now() >= expiresAt - Math.min(refreshMarginMs, (expiresAt - issuedAt) / 10);
}
