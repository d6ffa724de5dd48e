import { join, resolve } from 'node:path';
import { getStateDirectory } from '../../../config/paths.ts';
import { getSessionPath } from '../../../host/ipc/session-address.ts';
import type { LaunchPlan, LaunchRequest, Planner } from '../../../integration/launch/launch.ts';
import { isWithin } from '../../../platform/files.ts';
import { getProgramPath } from '../../../platform/package-files.ts';
import { UserError } from '../../../util/errors.ts';
import { writePlugin } from '../plugin.ts';
import { pluginId, sidecarArgsVariable } from '../protocol.ts';
import { type EffectiveSettings, readEffectiveSettings } from '../settings.ts';
import { type ClaudeArguments, findDetachOption, parseClaudeArguments } from './arguments.ts';
import { createLaunchDirectory, getCountersFile, readCounters, removeLaunchDirectory } from './launch-directory.ts';
import {
  getHooksUnavailableReason,
  getModsUnavailableReason,
  getPluginsUnavailableReason,
  isSideloadRejected,
} from './mod-support.ts';

export const planClaudeLaunch: Planner = async (request) => {
  const { args, binary, cwd, settings } = request;
  const launch = parseClaudeArguments(args);
  if (!launch) return undefined;
  const clientSettings = readEffectiveSettings(cwd, launch);
  const hooksUnavailableReason = getPluginsUnavailableReason(launch) ?? getHooksUnavailableReason(clientSettings);
  // Wrappers alone would miss the agent's commands and edits, and could serve a stale read.
  if (hooksUnavailableReason)
    throw new Error(`${hooksUnavailableReason}, so Claude Code runs none of Speculate's hooks`);
  // The state directory holds the plugin and the shell's startup file, which both run outside the sandbox.
  if (clientSettings.sandbox?.enabled === true && isWithin(getStateDirectory(settings), cwd))
    throw new Error("Claude Code's sandbox can write to Speculate's state directory");
  const modsUnavailableReason = getModsUnavailableReason(binary, clientSettings);
  const planInstalledLaunch = () => planInstalledPlugin(request, launch, clientSettings, modsUnavailableReason);
  if (clientSettings.disableSideloadFlags) return planInstalledLaunch();
  // `/background` detaches an interactive session. The fallback's directory holds secrets, and is never retained.
  const mayDetach = !modsUnavailableReason && (launch.interactive || findDetachOption(launch) !== undefined);
  const dir = await createLaunchDirectory(settings, mayDetach);
  const plan = modsUnavailableReason
    ? await (await import('../fallback/planner.ts')).planFallback(request, launch, dir, modsUnavailableReason)
    : await planSideloadedMod(request, launch, clientSettings, dir);
  return { ...plan, findRetryPlanner: () => (isSideloadRejected(binary, dir) ? planInstalledLaunch : undefined) };
};

/** Adds one argument: a copy of the plugin, written to `dir`. Only the relay changes the client's environment. */
async function planSideloadedMod(
  request: LaunchRequest,
  launch: ClaudeArguments,
  clientSettings: EffectiveSettings,
  dir: string,
): Promise<LaunchPlan> {
  const { args, cwd, settings, observe, verifyTool } = request;
  const detachOption = findDetachOption(launch);
  const pluginDir = join(dir, 'plugin');
  const sidecar = [process.execPath, getProgramPath('sidecar'), ...getSidecarArgs(request, dir)];
  const options = { sidecar, statsTool: settings.statsTool, verifyTool, observes: observe !== 'off' };
  writePlugin(pluginDir, settings, options);
  const basePlan = { ...createBasePlan(request, launch, clientSettings), args: [`--plugin-dir=${pluginDir}`, ...args] };
  // The client loads the plugin after the launched process has exited, and the relay would exit with the launcher.
  if (detachOption) {
    const note = `observe proxy was requested, but the relay cannot outlive a launch with --${detachOption}`;
    return { ...basePlan, notes: observe === 'proxy' ? [note] : [] };
  }
  const plan = { ...basePlan, ...collectCounters(dir, launch.interactive) };
  if (observe !== 'proxy') return plan;
  const { addModelRelay } = await import('../../../integration/model-relay/relay-process.ts');
  const { resolveClaudeRoute } = await import('./model-route.ts');
  const setShellLines = (lines: string) => writePlugin(pluginDir, settings, options, lines);
  const findRoute = async () => resolveClaudeRoute({ cwd, launch, args: plan.args, dir, setShellLines });
  return addModelRelay(plan, getSessionPath(settings, 'claude-'), 'claude-observer', findRoute);
}

/** Adds no argument: `disableSideloadFlags` forbids `--plugin-dir`, and the fallback's `--mcp-config` too. */
async function planInstalledPlugin(
  request: LaunchRequest,
  launch: ClaudeArguments,
  clientSettings: EffectiveSettings,
  modsUnavailableReason: string | undefined,
): Promise<LaunchPlan> {
  const policy = 'managed settings set disableSideloadFlags';
  if (!clientSettings.enabledPlugins?.[pluginId]) {
    const remedy =
      'Run `speculate on --client claude` to install the plugin, if your organisation allows its marketplace';
    throw new Error(`${policy}, which forbids --plugin-dir. ${remedy}`);
  }
  const detachOption = findDetachOption(launch);
  // Only the sidecar of a foreground session can receive these options. Ignoring one could widen permissions.
  const unsupportedReason = modsUnavailableReason ?? (detachOption && `--${detachOption} is given`);
  const restrictingOption = request.configFile ? '--config' : request.observe === 'off' && '--observe off';
  if (unsupportedReason && restrictingOption) {
    const remedy = 'Omit the option, and configure the installed plugin in the user config file or with `speculate on`';
    throw new UserError(`Cannot apply ${restrictingOption}: ${policy}, and ${unsupportedReason}. ${remedy}.`);
  }
  const unavailableFeatures = [request.observe === 'proxy' && 'observe proxy', request.verifyTool && 'the verify tool'];
  const notes = [
    `using the installed plugin, because ${policy}`,
    ...unavailableFeatures.filter(Boolean).map((feature) => `${feature} was requested, but requires --plugin-dir`),
  ];
  const plan = { ...createBasePlan(request, launch, clientSettings), notes };
  if (modsUnavailableReason)
    return {
      ...plan,
      checksUnavailableReason: `${modsUnavailableReason}, so hooks and wrappers replace the mod`,
      fallback: modsUnavailableReason,
    };
  // The client's daemon would pass the variable on to later sessions.
  if (detachOption) return plan;
  const dir = await createLaunchDirectory(request.settings, false);
  const env = { [sidecarArgsVariable]: JSON.stringify(getSidecarArgs(request, dir)) };
  return { ...plan, ...collectCounters(dir, false), env };
}

function createBasePlan(
  { args, observe }: LaunchRequest,
  { interactive }: ClaudeArguments,
  { sandbox }: EffectiveSettings,
): LaunchPlan {
  return {
    args,
    observe: observe === 'off' ? 'off' : 'hooks',
    interactive,
    isolationUnavailableReason: sandbox?.enabled === true ? "Claude Code's sandbox is enabled" : undefined,
    notes: [],
    finish: async () => undefined,
  };
}

/** With `retainsPlugin`, `dir` remains if the mod loaded, because a detached session loads the mod again. */
function collectCounters(dir: string, retainsPlugin: boolean): Pick<LaunchPlan, 'inactiveReason' | 'finish'> {
  return {
    inactiveReason: "Claude Code did not load Speculate's mod",
    async finish() {
      const counters = readCounters(dir);
      if (!counters || !retainsPlugin) removeLaunchDirectory(dir);
      return counters;
    },
  };
}

function getSidecarArgs({ observe, configFile }: LaunchRequest, dir: string): string[] {
  const configArgs = configFile ? ['--config', resolve(configFile)] : [];
  return ['--observe', observe, '--counters', getCountersFile(dir), ...configArgs];
}
