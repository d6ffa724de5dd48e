import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type {
  AuthorizationServerMetadata,
  OAuthClientInformationMixed,
  OAuthTokens,
} from '@modelcontextprotocol/client';
import { getStateDirectory } from '../../config/paths.ts';
import type { Settings } from '../../engine/settings.ts';
import { listMatchingPaths } from '../../platform/files.ts';
import { toHashedFileName } from '../../platform/git.ts';
import { StateFile, withLock } from '../../platform/state-file.ts';

export interface StoredTokens {
  access: string;
  refresh?: string;
  /** Milliseconds since the Unix epoch. */
  issuedAt: number;
  expiresAt?: number;
}

/** The stored format. The access token is sent only to `server`, and the refresh token and client only to `issuer`. */
export interface CredentialsRecord {
  server: string;
  issuer: string;
  metadata?: AuthorizationServerMetadata;
  resource?: string;
  client: OAuthClientInformationMixed;
  /** The requested scope. The issuer may have granted less. */
  scope?: string;
  /** The scope that a real call lacked, which the next login requests. */
  wantedScope?: string;
  loggedInAt: number;
  /** Unset after the issuer has rejected a refresh. */
  tokens?: StoredTokens;
}

/** The fields of stored credentials that may be displayed. */
export interface LoginStatus {
  loggedIn: boolean;
  issuer?: string;
  scope?: string;
  expiresAt?: string;
  renewable?: boolean;
}

export type CredentialsFile = StateFile<CredentialsRecord>;

const credentialsFormatVersion = 1;

/** Returns `url` in a form that may be stored and shown: without the query, which contains options or keys. */
export function getServerUrl(url: string): string {
  const { origin, pathname } = new URL(url);
  return origin + pathname;
}

/** The server's canonical URI: equal for URLs that share credentials, and the default OAuth `resource`. */
export function getCredentialsKey(url: string): string {
  return getServerUrl(url).replace(/\/$/, '');
}

export function openCredentialsFile(settings: Settings, url: string): CredentialsFile {
  const fileName = `${toHashedFileName(getCredentialsKey(url))}.json`;
  return new StateFile(join(getCredentialsDirectory(settings), fileName), credentialsFormatVersion);
}

/** Reads only the file. The issuer may have revoked the tokens. */
export function readLoginStatus(settings: Settings, url: string): LoginStatus {
  const { issuer, scope, tokens } = openCredentialsFile(settings, url).read() ?? {};
  const renewable = tokens && tokens.refresh !== undefined;
  const expiresAt = tokens?.expiresAt ? new Date(tokens.expiresAt).toISOString() : undefined;
  const loggedIn = tokens !== undefined && (renewable || (tokens.expiresAt ?? Number.POSITIVE_INFINITY) > Date.now());
  return { loggedIn, issuer, scope, expiresAt, renewable };
}

/** Returns the URL of every server whose credentials file is readable. */
export function listLoggedInServers(settings: Settings): string[] {
  const directory = getCredentialsDirectory(settings);
  return listMatchingPaths(directory, /^[0-9a-f]+\.json$/).flatMap((path) => {
    try {
      return new StateFile<CredentialsRecord>(path, credentialsFormatVersion).read()?.server ?? [];
    } catch {
      return [];
    }
  });
}

/** Returns whether credentials existed. The lock prevents a concurrent refresh from restoring them. */
export function deleteCredentials(settings: Settings, url: string): Promise<boolean> {
  const { path } = openCredentialsFile(settings, url);
  return withLock(path, async () => {
    const existed = existsSync(path);
    rmSync(path, { force: true });
    return existed;
  });
}

export function toStoredTokens({ access_token, refresh_token, expires_in }: OAuthTokens): StoredTokens {
  const issuedAt = Date.now();
  // Some issuers indicate no expiry with zero, or with a number that overflows a date.
  const expiresAt = expires_in && expires_in > 0 && expires_in < 2 ** 32 ? issuedAt + expires_in * 1000 : undefined;
  return { access: access_token, refresh: refresh_token, issuedAt, expiresAt };
}

function getCredentialsDirectory(settings: Settings): string {
  return join(getStateDirectory(settings), 'logins');
}
