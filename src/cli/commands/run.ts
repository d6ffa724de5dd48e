import { writeFileSync } from 'node:fs';
import { type ClientCommand, type ClientDefinition, findBinary } from '../../clients/client.ts';
import { clients } from '../../clients/registry.ts';
import { isDisabled, loadSettings } from '../../config/config.ts';
import type { Settings } from '../../engine/settings.ts';
import {
  exitWithStatus,
  type LaunchPlan,
  type LaunchRequest,
  type ObserveMode,
  type Planner,
  runClient,
} from '../../integration/launch/launch.ts';
import { type Counters, summarize, toCounters } from '../../stats/summary.ts';
import { getErrorMessage, UserError } from '../../util/errors.ts';
import { type BinaryFlags, requireBinary } from '../flags.ts';
import { getIsolationUnavailableReason } from '../isolation.ts';

interface RunFlags extends BinaryFlags {
  observe: ObserveMode;
  verifyTool?: boolean;
  jsonReport?: string;
  config?: string;
}

/** Handles `speculate` without arguments. */
export async function runInstalledClient(): Promise<never> {
  const binaries = await Promise.all(clients.map((client) => findBinary(client)));
  const installedClients = clients.filter((_, index) => binaries[index]);
  const [firstClient] = installedClients;
  if (!firstClient) {
    const titles = clients.map(({ title }) => title).join(' nor ');
    const commands = clients.map(({ installCommand }) => `  ${installCommand}`).join('\n');
    throw new UserError(
      `Neither ${titles} is installed. Install one:\n${commands}\nOr run without one: speculate demo`,
    );
  }
  const client = installedClients.length === 1 ? firstClient : await promptForClient(installedClients);
  return runSession(client, [], { observe: 'hooks' });
}

async function promptForClient(candidates: readonly ClientDefinition[]): Promise<ClientDefinition> {
  const options = candidates.map((value) => ({ value, label: value.title, hint: `speculate run ${value.name}` }));
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw new UserError(['Several clients are installed. Name one:', ...options.map(({ hint }) => hint)].join('\n  '));
  }
  const { select } = await import('@clack/prompts');
  const client = await select({ message: 'Launch which client?', options, output: process.stderr });
  return typeof client === 'symbol' ? process.exit(130) : client;
}

export async function runClientCommand(
  client: ClientDefinition,
  command: ClientCommand,
  args: readonly string[],
  flags: BinaryFlags & { speculateConfig?: string },
): Promise<never> {
  return exitWithStatus(await command.run(await requireBinary(client, flags), args, flags.speculateConfig));
}

export async function runSession(client: ClientDefinition, args: readonly string[], flags: RunFlags): Promise<never> {
  const binary = await requireBinary(client, flags);
  // An unwritable report path must fail before the session, not after it.
  writeJsonReport(client, flags);
  if (isDisabled()) return exitWithStatus(await runClient(binary, { args }));

  const settings = await loadSettings(flags.config);
  const { config: configFile, observe, verifyTool } = flags;
  const request = { binary, args, cwd: process.cwd(), settings, configFile, observe, verifyTool };
  return runWithPlanner(client, client.planLaunch, request, flags);
}

async function runWithPlanner(
  client: ClientDefinition,
  planLaunch: Planner,
  request: LaunchRequest,
  flags: RunFlags,
): Promise<never> {
  const { binary, args, settings } = request;
  const plan = await planLaunch(request).catch((error) => {
    if (error instanceof UserError) throw error;
    console.error(`speculate: inactive in this session: ${getErrorMessage(error)}`);
  });
  if (!plan) return exitWithStatus(await runClient(binary, { args }));

  const bannerPrinted = printBanner(plan, settings, flags);
  if (plan.interactive) await bannerPrinted;
  const exitStatus = await runClient(binary, plan).catch(async (error) => {
    await plan.finish();
    throw error;
  });
  const [result] = await Promise.all([plan.finish(), bannerPrinted]);
  const retryPlanner = !result && exitStatus.code === 1 && plan.findRetryPlanner?.();
  if (retryPlanner) return runWithPlanner(client, retryPlanner, request, flags);
  if (result?.warning && !plan.interactive) console.error(result.warning);
  const counters = result && { savedMs: result.savedMs, checks: result.checks, reads: result.reads };
  if (!result && plan.inactiveReason) console.error(`speculate: was inactive in this session: ${plan.inactiveReason}`);
  else writeJsonReport(client, flags, plan, counters);
  return exitWithStatus(exitStatus);
}

async function printBanner(plan: LaunchPlan, settings: Settings, flags: RunFlags): Promise<void> {
  const { observe, checksUnavailableReason, isolationUnavailableReason, interactive } = plan;
  const hasChecks = observe !== 'off' && settings.checks.enabled && !checksUnavailableReason;
  const notes = checksUnavailableReason ? [`no checks: ${checksUnavailableReason}`, ...plan.notes] : plan.notes;
  const reason = hasChecks && (isolationUnavailableReason ?? (await getIsolationUnavailableReason(settings, flags)));
  const scope = !hasChecks ? 'MCP reads' : reason ? 'MCP reads, and checks allowed in place' : 'checks and MCP reads';
  console.error(`speculate: ${[`predicting ${scope} (observe ${observe})`, ...notes].join('; ')}`);
  if (!reason) return;
  await (await import('../in-place-offer.ts')).offerInPlace({ settings, cwd: process.cwd(), reason, interactive });
}

/** The report contains only counters: no prompts, arguments, results or headers. */
function writeJsonReport(
  { name: client }: ClientDefinition,
  flags: RunFlags,
  plan?: LaunchPlan,
  counters?: Counters,
): void {
  if (!flags.jsonReport) return;
  const observe = { requested: flags.observe, active: plan?.observe ?? null };
  const report = { version: 1, client, observe, fallback: plan?.fallback, ...(counters ?? toCounters(summarize([]))) };
  try {
    writeFileSync(flags.jsonReport, `${JSON.stringify(report, null, 2)}\n`);
  } catch (error) {
    const message = `Cannot write the report: ${getErrorMessage(error)}`;
    if (!plan) throw new UserError(message);
    console.error(`speculate: ${message}`);
  }
}
