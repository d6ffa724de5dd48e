import { randomBytes } from 'node:crypto';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { getSessionPath } from '../../../host/ipc/session-address.ts';
import { spawnHost } from '../../../integration/launch/host-process.ts';
import type { LaunchPlan, LaunchRequest } from '../../../integration/launch/launch.ts';
import { getProgramPath } from '../../../platform/package-files.ts';
import { quoteWords } from '../../../util/text.ts';
import { type ClaudeArguments, findDetachOption } from '../launch/arguments.ts';
import { pluginName } from '../protocol.ts';
import type { FallbackOptions } from './hook-client.ts';
import { createHookGroups } from './hooks.ts';
import { mayHavePluginHooks } from './permissions.ts';
import { wrapLaunchServers } from './servers.ts';

/** Plans a launch with a plugin of settings hooks, and with wrapped MCP servers. */
export async function planFallback(
  request: LaunchRequest,
  launch: ClaudeArguments,
  dir: string,
  modsUnavailableReason: string,
): Promise<LaunchPlan> {
  const { args, cwd, settings, observe } = request;
  const session = `claude-run-${randomBytes(6).toString('hex')}`;
  const host = spawnHost<[FallbackOptions]>('claude-host');
  const finishLaunch = () => {
    rmSync(dir, { recursive: true, force: true });
    return host.stop();
  };
  const writeJsonFile = (name: string, content: object) => {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), JSON.stringify(content), { mode: 0o600 });
  };
  try {
    if (findDetachOption(launch)) throw new Error(`${modsUnavailableReason}, and the session outlives its launcher`);
    if (mayHavePluginHooks(cwd, launch))
      throw new Error(`${modsUnavailableReason}, and a prefetch would bypass another plugin's hooks`);
    const { entries, skipped } = await wrapLaunchServers(request, launch, session);
    const wrappedServers = Object.keys(entries);
    const notes = skipped.map(([name, reason]) => `${name} is not wrapped: ${reason}`);
    if (wrappedServers.length === 0)
      throw new Error([`${modsUnavailableReason}, and there is no MCP server to wrap`, ...notes].join('; '));
    await host.start({ session, dir, cwd, launch, settings, observes: observe !== 'off' });
    const hookCommand = quoteWords([
      process.execPath,
      getProgramPath('claude-hook'),
      getSessionPath(settings, session),
    ]);
    writeJsonFile('plugin/.claude-plugin/plugin.json', { name: pluginName });
    writeJsonFile('plugin/hooks/hooks.json', { hooks: createHookGroups(wrappedServers, hookCommand) });
    writeJsonFile('servers.json', { mcpServers: entries });
    const unavailableFeatures = [
      observe === 'proxy' && 'observe proxy',
      request.verifyTool && 'the verify tool',
    ].filter(Boolean);
    // The last `--mcp-config` entry of a name takes precedence.
    const terminatorIndex = args.includes('--') ? args.indexOf('--') : args.length;
    return {
      args: [
        `--plugin-dir=${join(dir, 'plugin')}`,
        ...args.toSpliced(terminatorIndex, 0, `--mcp-config=${join(dir, 'servers.json')}`),
      ],
      session,
      observe: observe === 'off' ? 'off' : 'hooks',
      interactive: launch.interactive,
      checksUnavailableReason: `${modsUnavailableReason}, so hooks and wrappers replace the mod`,
      notes: [...unavailableFeatures.map((feature) => `${feature} was requested, but requires the mod`), ...notes],
      fallback: modsUnavailableReason,
      inactiveReason: "Claude Code ran none of Speculate's hooks",
      finish: finishLaunch,
    };
  } catch (error) {
    await finishLaunch();
    throw error;
  }
}
