import { existsSync } from 'node:fs';
import { createInterface, type Interface } from 'node:readline';
import type { ClientDefinition } from '../../clients/client.ts';
import { clients } from '../../clients/registry.ts';
import { loadConfig, toSettings } from '../../config/config.ts';
import type { Config, OAuthConfig } from '../../config/schema.ts';
import type { Settings } from '../../engine/settings.ts';
import { revertChanges } from '../../integration/setup/fields.ts';
import type { RegisteredRemote } from '../../integration/setup/installer.ts';
import { openRecordFile } from '../../integration/setup/record.ts';
import { unwrapDependentServers } from '../../integration/setup/setup.ts';
import { hasBrowser, type LoginPrompt, openBrowser } from '../../mcp/oauth/browser-login.ts';
import {
  deleteCredentials,
  getCredentialsKey,
  listLoggedInServers,
  openCredentialsFile,
  readLoginStatus,
} from '../../mcp/oauth/credentials-file.ts';
import { createUrlTarget, findServerEntry, hasAuthorization } from '../../mcp/transport/target.ts';
import type { UrlTarget } from '../../mcp/transport/upstream.ts';
import { UserError } from '../../util/errors.ts';
import { type ClientFlags, mapClients } from '../flags.ts';
import { formatLoginStatus, printError, sanitizeText } from '../output.ts';
import { printSetupResult, syncClients } from './setup.ts';

interface AuthFlags extends ClientFlags {
  forget?: boolean;
  browser: boolean;
  config?: string;
}

interface AuthContext {
  config: Config;
  settings: Settings;
  remotes: readonly RegisteredRemote[];
  flags: AuthFlags;
}

export async function runAuth(server: string | undefined, flags: AuthFlags): Promise<void> {
  if (flags.forget && !server) throw new UserError('--forget needs a server name or URL.');
  const config = await loadConfig(flags.config);
  const settings = toSettings(config);
  const remotes = (
    await mapClients(flags, (client) => listRemotes(client, !!server || flags.client === client.name))
  ).flat();
  const context = { config, settings, remotes, flags };
  const urls = resolveUrls(server, context);
  if (urls.length === 0) console.log('No hosted server is known yet. Name one: speculate auth <URL>');
  for (const url of urls) {
    // An unreachable server does not prevent the logins to the other servers.
    await (flags.forget ? logOut(url, settings) : ensureLogin(url, context)).catch((error) => {
      if (!(error instanceof UserError)) throw error;
      printError(error.message);
    });
  }
  const hasFailedProbe = (client: ClientDefinition) =>
    openRecordFile(client)
      .read()
      ?.skipped.some(({ probe }) => probe);
  if (!flags.forget && clients.some(hasFailedProbe)) await syncClients({ ...flags, client: 'both' }, true);
}

/** Prompts for a login to each of `serverNames`, on a terminal only. */
export async function offerLogins(serverNames: readonly string[], flags: ClientFlags): Promise<void> {
  if (!process.stdin.isTTY || !process.stderr.isTTY || process.env.CI) return;
  const { confirm } = await import('@clack/prompts');
  for (const name of new Set(serverNames)) {
    const message = `Log in to ${sanitizeText(name)} now, so that its reads can be prefetched?`;
    const response = await confirm({ message, initialValue: false, output: process.stderr });
    if (typeof response !== 'boolean') return;
    if (response) await runAuth(name, { ...flags, browser: true });
  }
}

/** Unless `isRequested`, omits the servers that are prefetched with the client's credentials. */
async function listRemotes(client: ClientDefinition, isRequested: boolean): Promise<RegisteredRemote[]> {
  const { changes = [], synced } = openRecordFile(client).read() ?? {};
  if (client.prefetchesWithClientCredentials && !isRequested && !synced?.wraps) return [];
  const listChanges = (path: string) => changes.filter(({ file }) => file === path);
  return client.listRegisteredRemotes((config, path) => revertChanges(config, listChanges(path)));
}

/** Returns URLs as the user wrote them, with variables unexpanded. */
function resolveUrls(server: string | undefined, { config, settings, remotes, flags }: AuthContext): string[] {
  const configEntries = Object.entries(config.servers ?? {}).flatMap(([name, { url }]) => (url ? { name, url } : []));
  const entries = [...configEntries, ...remotes];
  // The configured spelling of a URL is the key to the rest of its entry.
  const findConfiguredUrl = (url: string) =>
    entries.find(
      (entry) =>
        URL.canParse(entry.url) && URL.canParse(url) && getCredentialsKey(entry.url) === getCredentialsKey(url),
    )?.url;
  const deduplicateUrls = (urls: string[]) => [...new Set(urls.map((url) => findConfiguredUrl(url) ?? url))];
  if (server?.includes('://')) return deduplicateUrls([server]);
  const storedUrls = listLoggedInServers(settings);
  const getUrl = ({ url }: { url: string }) => url;
  if (server === undefined) {
    return deduplicateUrls(flags.client === 'both' ? [...entries.map(getUrl), ...storedUrls] : remotes.map(getUrl));
  }
  const urlsByName = entries.filter(({ name }) => name === server).map(getUrl);
  const urlsByHost = storedUrls.filter((url) => [new URL(url).host, new URL(url).hostname].includes(server));
  if (urlsByName.length + urlsByHost.length > 0)
    return deduplicateUrls(urlsByName.length > 0 ? urlsByName : urlsByHost);
  const validNames = [...new Set(entries.map(({ name }) => name)), ...storedUrls].join(', ');
  throw new UserError(`No hosted server is named ${server}. Give its URL${validNames && `, or one of: ${validNames}`}`);
}

async function ensureLogin(url: string, { config, settings, remotes, flags }: AuthContext): Promise<void> {
  const { isLoggedIn } = await import('../../mcp/oauth/login.ts');
  const remote = remotes.find((entry) => entry.url === url);
  const { headers = remote?.headers ?? {}, oauth } = findServerEntry(createUrlTarget(url), config)?.[1] ?? {};
  const { host } = new URL(createUrlTarget(url).url);
  if (remote?.hasStaticToken || hasAuthorization(headers)) {
    return console.log(`${host} has an Authorization header in the config, which is sent in place of a login.`);
  }
  const target = createUrlTarget(url, Object.entries(headers));
  const wasLoggedIn = await isLoggedIn(settings, target);
  if (!wasLoggedIn && !(await logInOnTerminal(settings, target, oauth, flags.browser))) {
    return console.log(`${host} needs no login.`);
  }
  const status = formatLoginStatus(readLoginStatus(settings, target.url));
  console.log(sanitizeText(`${wasLoggedIn ? 'Already logged' : 'Logged'} in to ${host} (${status}).`));
}

/** Also accepts a pasted redirect URL, because the user's browser may be on another machine. */
async function logInOnTerminal(
  settings: Settings,
  target: UrlTarget,
  oauth: OAuthConfig | undefined,
  useBrowser: boolean,
): Promise<boolean> {
  const { logIn } = await import('../../mcp/oauth/login.ts');
  let lineReader: Interface | undefined;
  const prompt: LoginPrompt = {
    show(loginUrl, submitRedirectUrl) {
      const opensBrowser = useBrowser && hasBrowser();
      console.error(`To log in to ${new URL(target.url).host}, ${opensBrowser ? 'use the tab that opens, or ' : ''}open:

  ${loginUrl}

A browser on another machine ends at a page that does not load. Paste that page's URL here.`);
      if (opensBrowser) void openBrowser(loginUrl);
      lineReader = createInterface({ input: process.stdin }).on('line', (line) => {
        if (line.trim() && !submitRedirectUrl(line))
          console.error('That is not the redirect URL of this login. Paste the whole URL.');
      });
    },
    onWaiting: () => console.error('Another process has opened this login in the browser. Waiting for that process.'),
  };
  try {
    return await logIn(settings, target, prompt, oauth);
  } finally {
    lineReader?.close();
  }
}

/** All clients share the credentials, so the dependent servers of every client are unwrapped, regardless of `--client`. */
async function logOut(urlTemplate: string, settings: Settings): Promise<void> {
  const { url } = createUrlTarget(urlTemplate);
  const { host } = new URL(url);
  for (const client of existsSync(openCredentialsFile(settings, url).path) ? clients : []) {
    const result = await unwrapDependentServers({ client }, getCredentialsKey(url));
    if (!result) continue;
    printSetupResult(client, 'restored', result);
    if (result.conflicts.length + result.failures.length > 0) {
      throw new UserError(`The login to ${host} is kept, because a server still depends on it.`);
    }
  }
  console.log((await deleteCredentials(settings, url)) ? `Deleted the login to ${host}.` : `${host} had no login.`);
}
