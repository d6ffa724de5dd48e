import { randomBytes } from 'node:crypto';
import { realpathSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { getStateDirectory } from '../../../config/paths.ts';
import type { JsonObject } from '../../../engine/operation.ts';
import { formatStartupLine, getSessionPath, getSessionsDirectory } from '../../../host/ipc/session-address.ts';
import { spawnHost } from '../../../integration/launch/host-process.ts';
import type { LaunchPlan, LaunchRequest } from '../../../integration/launch/launch.ts';
import { acquireLease } from '../../../platform/leases.ts';
import { getProgramPath } from '../../../platform/package-files.ts';
import { findNativeCodex } from '../binary.ts';
import { type CodexConfig, readResolvedConfig } from '../config.ts';
import {
  createHookServerEntry,
  createLaunchTrust,
  getHooksUnavailableReason,
  hookGroups,
  hookServerName,
  mayProlongTurn,
  oneTurnFlag,
} from '../hooks.ts';
import { createVerifyServerConfig } from '../server-entries.ts';
import type { HostArguments } from '../session/open-session.ts';
import { createConfigFlags, mergeTables, parseCodexArguments, parseOverrides } from './arguments.ts';
import type { ProxyBypass } from './proxy-bypass.ts';
import { createShellStartup, getStartupUnavailableReason, listShellWarnings } from './shell-startup.ts';

/** Passes hooks, shell startup files and wrappers to Codex through `-c` flags. Changes none of Codex's files. */
export async function planCodexLaunch(request: LaunchRequest): Promise<LaunchPlan | undefined> {
  const { binary, settings, configFile } = request;
  const args = parseCodexArguments(request.args);
  if (!args) return undefined;
  if (args.isRemote) throw new Error('the session does not run in this Codex process');
  const cwd = realpathSync(resolve(request.cwd, args.cd ?? ''));
  const userConfig = parseOverrides(args.overrides);
  const flags = args.overrides.flatMap((override) => ['-c', override]);
  const query = {
    binary: findNativeCodex(binary),
    cwd,
    flags,
    profile: args.profile,
    ignoresUserConfig: args.ignoresUserConfig,
  };
  const session = `codex-run-${randomBytes(6).toString('hex')}`;
  const sessionPath = getSessionPath(settings, session);
  const hooks = appendManagedHooks(userConfig);

  // Reading Codex's config is the slowest step, so everything else loads concurrently.
  const pendingConfig = readResolvedConfig({
    ...query,
    flags: [...flags, ...createConfigFlags({ hooks }, userConfig)],
  });
  const host = spawnHost<HostArguments>('codex-host');
  const pendingLease = acquireLease(getSessionsDirectory(settings), 'startup');
  const resources = new AsyncDisposableStack();
  resources.defer(async () => (await pendingLease.catch(() => undefined))?.release());
  const finishLaunch = async () => (await Promise.all([host.stop(), resources.disposeAsync()]))[0];
  try {
    const pendingModules = Promise.all([import('./servers.ts'), import('./proxy-bypass.ts')]);
    const [resolved, lease, [{ wrapServersForLaunch }, { planProxyBypass, hideBypassFromServer }]] = await Promise.all([
      pendingConfig,
      pendingLease.catch(() => undefined),
      pendingModules,
    ]);
    const hooksUnavailableReason = getHooksUnavailableReason(resolved);
    // Without hooks, a wrapper cannot see commands and edits, and could serve a stale read.
    if (hooksUnavailableReason) throw new Error(`${hooksUnavailableReason}, so Codex runs none of Speculate's hooks`);
    const roots = [cwd, ...args.addDirs.map((dir) => resolve(request.cwd, dir))];
    const observe = request.observe === 'off' ? 'off' : 'hooks';
    const shouldRunChecks = observe !== 'off' && settings.checks.enabled;
    const startupUnavailableReason = lease
      ? getStartupUnavailableReason(getStateDirectory(settings), roots, resolved.config)
      : 'the directory for shell startup files could not be created';
    const checksUnavailableReason = shouldRunChecks ? startupUnavailableReason : undefined;
    const checks = { ...settings.checks, enabled: shouldRunChecks && !checksUnavailableReason };
    const { mayChangeProject } = args;
    let bypassPlan: Promise<ProxyBypass> | undefined;
    const getProxyBypass = () => (bypassPlan ??= planProxyBypass(resolved, settings, mayChangeProject));
    const servers = resources.use(
      await wrapServersForLaunch({ resolved, query, settings, configFile, session, mayChangeProject, getProxyBypass }),
    );
    const wrappedServers = Object.keys(servers.entries);
    const hostOptions = {
      session,
      query,
      wrappedServers,
      observes: observe !== 'off',
      ignoresRules: args.ignoresRules,
    };
    const needsBypass = servers.hasRelay || request.observe === 'proxy';
    const bypass = needsBypass ? await getProxyBypass().catch(() => undefined) : undefined;
    // The host predicts the environment of commands from the config.
    const hostConfig = { ...resolved, config: mergeTables(resolved.config as JsonObject, bypass?.config ?? {}) };
    const hostStarted = host.start({ ...hostOptions, settings: { ...settings, checks } }, hostConfig).catch(() => {});
    // The hook server retries until the host listens. A wrapper would reconnect only at its first call.
    if (wrappedServers.length > 0 || request.observe === 'proxy') await hostStarted;

    const configTables: JsonObject[] =
      wrappedServers.length > 0 ? [{ mcp_servers: servers.entries, ...extendStartupGrace(resolved.config) }] : [];
    const isOneTurn = !args.isInteractive && !mayProlongTurn(resolved);
    const serverArgs = [sessionPath, ...(isOneTurn ? [oneTurnFlag] : [])];
    const hookServer = createHookServerEntry([process.execPath, getProgramPath('codex-hooks'), ...serverArgs]);
    if (request.verifyTool) configTables.push(createVerifyServerConfig(serverArgs));
    configTables.push({
      hooks: { ...hooks, state: createLaunchTrust(resolved) },
      mcp_servers: { [hookServerName]: hookServer },
    });
    if (checks.enabled && lease) {
      const { files, set } = createShellStartup(lease.dir, formatStartupLine(settings, session), resolved.config);
      for (const [name, text] of Object.entries(files)) writeFileSync(join(lease.dir, name), text);
      configTables.push({ shell_environment_policy: { set } });
    }
    const createLaunch = (bypass: ProxyBypass = { env: {}, config: {} }, route: JsonObject = {}) => {
      const serverFields = wrappedServers.map((name) => [
        name,
        hideBypassFromServer(resolved.config.mcp_servers?.[name] ?? {}, bypass),
      ]);
      const config = mergeTables(
        ...configTables,
        bypass.config,
        { mcp_servers: Object.fromEntries(serverFields) },
        route,
      );
      return { args: args.insertFlags(createConfigFlags(config, userConfig)), env: bypass.env };
    };
    const plan: LaunchPlan = {
      ...createLaunch(servers.hasRelay ? bypass : undefined),
      session,
      observe,
      interactive: args.isInteractive,
      checksUnavailableReason,
      notes: [
        "only Speculate's hooks are additionally trusted for this launch",
        ...(checks.enabled ? listShellWarnings() : []),
        ...[...servers.skipReasons].map(([name, reason]) => `${name} is not wrapped: ${reason}`),
      ],
      finish: finishLaunch,
    };
    if (request.observe !== 'proxy') return plan;
    const { addModelRelay } = await import('../../../integration/model-relay/relay-process.ts');
    const { resolveCodexRoute, readAccount } = await import('./model-route.ts');
    return await addModelRelay(plan, sessionPath, 'codex-observer', async () => {
      if (args.usesLocalModel) throw new Error('local models cannot be relayed');
      const { upstream, createOverride } = await resolveCodexRoute(resolved, () => readAccount(query));
      const requiredBypass = await getProxyBypass();
      return { upstream, redirect: (url) => createLaunch(requiredBypass, createOverride(url)) };
    });
  } catch (error) {
    await finishLaunch();
    throw error;
  }
}

/** Codex starts a turn without the tools of a server that misses the grace period, and a wrapper adds startup time. */
function extendStartupGrace({ mcp_optional_startup_grace_ms: graceMs = 1000 }: CodexConfig): JsonObject {
  return graceMs > 0 ? { mcp_optional_startup_grace_ms: graceMs + 500 } : {};
}

/** A `-c` array replaces an earlier one, and trust depends on a hook's index, so Speculate's hooks follow the user's. */
function appendManagedHooks({ hooks: userHooks }: JsonObject): JsonObject {
  const lists = Object.entries(hookGroups).map(([event, groups]) => {
    const userGroups = (userHooks as JsonObject | undefined)?.[event];
    return [event, [...(Array.isArray(userGroups) ? userGroups : []), ...groups]];
  });
  return Object.fromEntries(lists);
}
