import { clients } from '../../clients/registry.ts';
import { isDisabled, loadConfig, toSettings } from '../../config/config.ts';
import { getReadSettings, type ReadMode, type Settings } from '../../engine/settings.ts';
import type { StoredCredentials } from '../../mcp/oauth/stored-credentials.ts';
import type { PrefetchOptions } from '../../mcp/prefetch/host-client.ts';
import { wrapOnHttp, wrapOnStdio } from '../../mcp/proxy.ts';
import { createUrlTarget, decodeRemoteEnvironment, getServerName } from '../../mcp/transport/target.ts';
import type { ServerTarget } from '../../mcp/transport/upstream.ts';
import { waitForShutdown } from '../../platform/processes.ts';
import { getErrorMessage, UserError } from '../../util/errors.ts';

interface WrapFlags {
  config?: string;
  mode?: ReadMode;
  name?: string;
  url?: string;
  header?: string[];
  listen?: boolean;
  deny?: string[];
  remoteFromEnv?: boolean;
}

export async function runWrap(command: string[], flags: WrapFlags): Promise<void> {
  const target = parseTarget(command, flags);
  const shutdown = waitForShutdown();
  // An error in the config file that all wrappers share must not make all of the user's servers unavailable.
  const config = await loadConfig(flags.config).catch((error) => {
    if (flags.config !== undefined && !isDisabled()) throw error;
    if (!isDisabled()) console.error(`speculate: only relaying. ${getErrorMessage(error)}`);
    return undefined;
  });
  const name = flags.name ?? getServerName(target, config ?? {});
  const settings = toSettings(config ?? {});
  const prefetchOptions = config && !isDisabled() ? createPrefetchOptions(name, settings, flags) : undefined;

  // Stored credentials are used even with prefetching disabled, which must not lock the user out of a server.
  let credentials: StoredCredentials | undefined;
  if ('url' in target) {
    const { createStoredCredentials } = await import('../../mcp/oauth/stored-credentials.ts');
    const oauth = config?.servers?.[name]?.oauth;
    credentials = createStoredCredentials(settings, target.url, { oauth, configFile: flags.config });
    target.credentials = credentials;
  }

  const downstream = await (flags.listen ? wrapOnHttp : wrapOnStdio)(target, prefetchOptions);
  if ('url' in downstream) console.log(downstream.url);
  const exitCode = await Promise.race([downstream.done, shutdown]);
  await downstream.close();
  await credentials?.waitForRefresh();
  process.exit(exitCode);
}

function createPrefetchOptions(serverName: string, settings: Settings, flags: WrapFlags): PrefetchOptions | undefined {
  const reads = getReadSettings(settings, serverName);
  const mode = flags.mode ?? reads.mode;
  if (mode === 'off') return undefined;
  const deny = [...reads.deny, ...(flags.deny ?? [])];
  return {
    serverName,
    settings: { ...settings, servers: { ...settings.servers, [serverName]: { ...reads, mode, deny } } },
    cwd: process.cwd(),
    clients: clients.map(({ mcp }) => mcp),
    loadHostConnector: () => import('../../host/ipc/connect.ts'),
  };
}

function parseTarget(command: string[], { url, header = [], remoteFromEnv }: WrapFlags): ServerTarget {
  if (remoteFromEnv) return decodeRemoteEnvironment(process.env);
  if ((url === undefined) === !command[0]) {
    throw new UserError('Give either a command after --, or --url. For example: speculate wrap -- npx -y my-server');
  }
  if (url === undefined) {
    if (header.length > 0) throw new UserError('--header needs --url.');
    return { command };
  }
  return createUrlTarget(
    url,
    header.map((line) => [line.slice(0, Math.max(0, line.indexOf(':'))), line.slice(line.indexOf(':') + 1)]),
  );
}
