import { text } from 'node:stream/consumers';
import { spawn } from 'cross-spawn';
import type { JsonObject } from '../../../engine/operation.ts';
import { getReadSettings, type Settings } from '../../../engine/settings.ts';
import { createWrappedCommand, getWrapperConfig, isWrapped } from '../../../integration/launch/wrapping.ts';
import type { HttpProxyHandle } from '../../../mcp/transport/http-downstream.ts';
import { getProgramPath } from '../../../platform/package-files.ts';
import { getErrorMessage } from '../../../util/errors.ts';
import type { ConfigQuery, ResolvedConfig, ServerEntry } from '../config.ts';
import { hookServerName } from '../hooks.ts';
import { codexMcpDescriptor } from '../mcp-descriptor.ts';
import { getServerSkipReason, hasConfiguredToken, restrictedServerReason } from '../server-entries.ts';
import { getProxyMismatchReason, getUnreachableReason } from './network.ts';
import { getProbeResult } from './probe-cache.ts';
import type { ProxyBypass } from './proxy-bypass.ts';

type ServerListing = { name: string; auth_status: string }[];

/**
 * Returns a function that tests whether Codex reports an HTTP server as having no OAuth. Codex stores credentials under
 * the server's URL, so any other server would lose them behind a relay.
 */
export function createOAuthProbe(query: ConfigQuery, settings: Settings, signal: AbortSignal) {
  let listing: Promise<ServerListing> | undefined;
  return (name: string, url: string): Promise<boolean> =>
    getProbeResult(settings, {
      fileName: 'codex-logins.json',
      key: `${name} ${url}`,
      fallback: false,
      async run() {
        listing ??= listServers(query, signal);
        return (await listing).some((row) => row.name === name && row.auth_status === 'unsupported');
      },
    });
}

async function listServers(
  { binary, cwd, flags = [], profile }: ConfigQuery,
  signal: AbortSignal,
): Promise<ServerListing> {
  const args = [...(profile ? ['--profile', profile] : []), ...flags, 'mcp', 'list', '--json'];
  const child = spawn(binary, args, { cwd, signal, stdio: ['ignore', 'pipe', 'ignore'] }).on('error', () => {});
  return JSON.parse(await text(child.stdout as NodeJS.ReadableStream));
}

export interface LaunchServerOptions {
  resolved: ResolvedConfig;
  query: ConfigQuery;
  settings: Settings;
  configFile: string | undefined;
  session: string;
  mayChangeProject: boolean;
  /** Called only if an HTTP server is a candidate. */
  getProxyBypass(): Promise<ProxyBypass>;
}

/** The session's servers, wrapped for one launch. */
export interface LaunchServers extends AsyncDisposable {
  /** To be merged into `mcp_servers`. */
  entries: Record<string, JsonObject>;
  /** The skip reason of each other enabled server. */
  skipReasons: Map<string, string>;
  /** Whether an entry has a loopback URL, so that the launch needs the proxy bypass. */
  hasRelay: boolean;
}

/** A stdio server gets `wrap` as its command. An HTTP server gets the URL of a relay in this process. */
export async function wrapServersForLaunch(options: LaunchServerOptions): Promise<LaunchServers> {
  const { resolved, query, settings, session } = options;
  const entries: LaunchServers['entries'] = {};
  const unwrappedServers = new Map<string, string>();
  const httpServers = new Map<string, ServerEntry>();
  const { env, flags } = getWrapperConfig(settings, session, options.configFile);
  const speculateArgv = [process.execPath, getProgramPath('speculate')];
  for (const [name, entry] of Object.entries(resolved.config.mcp_servers ?? {})) {
    if (entry.enabled === false || name === hookServerName || getReadSettings(settings, name).mode === 'off') continue;
    const skipReason = getServerSkipReason(entry) ?? getLaunchSkipReason(name, entry, options);
    if (skipReason) unwrappedServers.set(name, skipReason);
    else if (!entry.command) httpServers.set(name, entry);
    else
      entries[name] = isWrapped(entry) ? { env } : { ...createWrappedCommand(name, entry, speculateArgv, flags), env };
  }

  await using resources = new AsyncDisposableStack();
  const { signal } = resources.adopt(new AbortController(), (controller) => controller.abort());
  const hasNoOAuth = createOAuthProbe(query, settings, signal);
  const getSkipReason = async ([name, entry]: [string, ServerEntry]) => {
    const url = `${entry.url}`;
    const mismatchReason = getProxyMismatchReason(url);
    if (mismatchReason) return mismatchReason;
    const [bypassReason, unreachableReason, isIndependentOfUrl] = await Promise.all([
      options.getProxyBypass().then(() => undefined, getErrorMessage),
      getUnreachableReason(new URL(url), settings),
      hasConfiguredToken(entry) || hasNoOAuth(name, url),
    ]);
    return (
      bypassReason ??
      unreachableReason ??
      (isIndependentOfUrl ? undefined : 'the server may need OAuth credentials that Codex stores')
    );
  };
  const skipReasons = await Promise.all([...httpServers].map(getSkipReason));
  let hasRelay = false;
  for (const [index, [name, entry]] of [...httpServers].entries()) {
    const skipReason = skipReasons[index];
    if (skipReason) unwrappedServers.set(name, skipReason);
    else {
      const proxy = resources.adopt(await startHttpProxy(name, `${entry.url}`, options), (proxy) => proxy.close());
      entries[name] = { url: proxy.url };
      hasRelay = true;
    }
  }
  const movedResources = resources.move();
  return {
    entries,
    skipReasons: unwrappedServers,
    hasRelay,
    [Symbol.asyncDispose]: () => movedResources.disposeAsync(),
  };
}

/** The launch's `-c` flags override every config file, in whichever project the session runs. */
function getLaunchSkipReason(
  name: string,
  { url }: ServerEntry,
  { resolved, mayChangeProject }: LaunchServerOptions,
): string | undefined {
  if (resolved.requirements) return restrictedServerReason;
  const layers = resolved.layers.filter(({ config }) => config.mcp_servers?.[name]);
  if (layers.some(({ disabledReason }) => disabledReason)) return 'an untrusted project redefines the server';
  if (mayChangeProject && layers.some(({ name }) => name.type === 'project'))
    return 'the session may be in another project';
  // The relay's URL appears on Codex's command line, so that URL must not grant the access of a key.
  return url && mayContainKey(new URL(url)) ? "the server's URL may contain a key" : undefined;
}

function mayContainKey({ username, password, search, pathname }: URL): boolean {
  return Boolean(username || password || search) || /[^/]{20}/.test(pathname);
}

async function startHttpProxy(
  name: string,
  url: string,
  { settings, session, query }: LaunchServerOptions,
): Promise<HttpProxyHandle> {
  const { wrapOnHttp } = await import('../../../mcp/proxy.ts');
  return wrapOnHttp(
    { url, headers: {} },
    {
      serverName: name,
      settings,
      cwd: query.cwd,
      session,
      clients: [codexMcpDescriptor],
      loadHostConnector: () => import('../../../host/ipc/connect.ts'),
    },
  );
}
