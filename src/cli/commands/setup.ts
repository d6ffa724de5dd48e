// The commands `on`, `off` and `sync`, and the output rows that `status` and `auth` share with them.
import { styleText } from 'node:util';
import type { ClientDefinition } from '../../clients/client.ts';
import { clients } from '../../clients/registry.ts';
import { loadSettings } from '../../config/config.ts';
import { isServerChange } from '../../integration/setup/reconcile.ts';
import {
  type ConfigChange,
  needsSync,
  openRecordFile,
  type SetupRecord,
  type SkippedServer,
} from '../../integration/setup/record.ts';
import { disableClient, enableClient, type SetupResult, syncClient } from '../../integration/setup/setup.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { type ClientFlags, mapClients, requireBinary, selectClients } from '../flags.ts';
import { getIsolationUnavailableReason } from '../isolation.ts';
import { printError, sanitizeText } from '../output.ts';

type OnFlags = ClientFlags & SetupRecord['choices'] & { dryRun?: boolean };

/** Returns the names of the servers that were skipped because they need a login. */
export async function runOn(flags: OnFlags): Promise<string[]> {
  const { mode, observe, checks, wrap = false, dryRun = false } = flags;
  const settings = await loadSettings();
  const hasChecks = checks && observe !== 'off' && settings.checks.enabled;
  let isolationProbe: Promise<string | undefined> | undefined;
  const results = await mapClients(flags, async (client, binary) => {
    if (flags.client !== 'both') binary ??= await requireBinary(client, flags);
    if (!binary) return { client };
    if (hasChecks && !dryRun) isolationProbe ??= getIsolationUnavailableReason(settings, flags).catch(getErrorMessage);
    return { client, result: await enableClient({ client, binary }, { mode, observe, checks, wrap }, dryRun) };
  });
  for (const { client, result } of results) {
    if (!result) console.log(formatClientHeading(client, 'not installed, so skipped'));
    else printSetupResult(client, dryRun ? 'dry run' : 'on', result, dryRun, formatLimitations(result, hasChecks));
  }
  const installations = results.flatMap(({ client, result }) => (result ? { client, ...result } : []));
  if (installations.length === 0 && results.length === clients.length) {
    printError(`Install a client first: ${clients.map(({ installCommand }) => installCommand).join(', or ')}`);
  }
  const activeInstallations = installations.filter(
    ({ plan, failures }) => !plan?.hooksUnavailableReason && failures.every(({ change }) => isServerChange(change)),
  );
  if (dryRun || activeInstallations.length === 0) return [];

  const observedData =
    observe === 'off' ? "your agent's MCP calls" : "your prompts, and your agent's edits, commands and MCP calls";
  const steps = activeInstallations.flatMap(
    ({ client, plan }) => (!plan?.trusted && client.hookTrustInstruction) || [],
  );
  console.log(`\nSpeculate will see ${observedData}. Speculate has no telemetry and calls no model.\n\nNext:`);
  for (const step of [...steps, 'Start a new session. `speculate off` undoes all of this.']) console.log(`  ${step}`);
  const reason = await isolationProbe;
  if (reason && activeInstallations.some(({ plan }) => !plan?.checksUnavailableReason)) {
    await (await import('../in-place-offer.ts')).offerInPlace({ settings, cwd: process.cwd(), reason });
  }
  return activeInstallations.flatMap(({ skipped }) =>
    skipped.flatMap(({ name, probe }) => (probe === 'login' ? name : [])),
  );
}

export async function runOff(flags: ClientFlags): Promise<void> {
  const results = await mapClients(flags, async (client, binary) => ({
    client,
    binary,
    result: await disableClient({ client, binary }),
  }));
  for (const { client, binary, result } of results) {
    if (result) printSetupResult(client, 'off', result);
    else console.log(formatClientHeading(client, binary ? 'already off' : 'not installed, so skipped'));
    if (result?.conflicts.length) process.exitCode = 1;
  }
}

export async function runSync(flags: ClientFlags): Promise<void> {
  if (await needsSync(selectClients(flags))) await syncClients(flags);
  else if (process.stdout.isTTY) console.log('Nothing to do.');
}

export async function syncClients(flags: ClientFlags, force = false): Promise<void> {
  const results = await mapClients(flags, async (client, binary) => ({
    client,
    result: await syncClient({ client, binary }, force),
  }));
  for (const { client, result } of results) {
    if (result && formatResultRows(client, result).length > 0) printSetupResult(client, 'synced', result);
  }
}

export function printSetupResult(
  client: ClientDefinition,
  state: string,
  result: SetupResult,
  dryRun = false,
  extraRows: string[] = [],
): void {
  const hasFailed = result.failures.length > 0;
  const hasChanged = result.applied.length + result.reverted.length > 0;
  const summary = hasFailed ? `not fully ${state}` : hasChanged ? state : `${state}, nothing to change`;
  console.log(
    [formatClientHeading(client, summary), ...formatResultRows(client, result, dryRun), ...extraRows].join('\n'),
  );
  if (hasFailed) process.exitCode = 1;
}

export function formatClientHeading({ title }: ClientDefinition, state: string): string {
  return `${styleText('bold', title)}: ${state}`;
}

/** Formats one line below a client's heading. */
export function formatRow(label: string, text: string, style: 'green' | 'yellow' | 'red' | 'dim' = 'dim'): string {
  return `  ${styleText(style, label.padEnd(13))}${sanitizeText(text)}`;
}

export function formatSkippedRow(server: SkippedServer): string {
  const advice = server.probe === 'login' ? `; run \`speculate auth ${server.name}\`` : '';
  return formatRow('skipped', `${formatServerName(server)}: ${server.why}${advice}`, 'yellow');
}

export function describeChange(change: ConfigChange): string {
  const descriptions = {
    plugin: `the plugin ${change.name}`,
    hooks: "Speculate's hooks",
    'hook-server': `the hidden server ${change.name}`,
    variable: `the shell variable ${change.name}`,
    server: `the server ${change.name}`,
    copy: `the local copy of ${formatServerName(change)}`,
  };
  return descriptions[change.kind];
}

function formatServerName({ name, project }: Pick<SkippedServer, 'name' | 'project'>): string {
  return project ? `${name} (in ${project})` : name;
}

function formatResultRows(client: ClientDefinition, result: SetupResult, dryRun = false): string[] {
  const { applied, conflicts, failures, skipped } = result;
  const appliedNames = new Set(applied.map(describeChange));
  const reverted = result.reverted.filter((change) => !appliedNames.has(describeChange(change)));
  const [addLabel, wrapLabel, removeLabel, unwrapLabel] = dryRun
    ? (['would add', 'would wrap', 'would remove', 'would unwrap'] as const)
    : (['added', 'wrapped', 'removed', 'restored'] as const);
  const files = new Set([...applied, ...reverted].map(({ file }) => file));
  const conflictNote = `was edited after Speculate wrote it, and is left as it is. The original value is in ${openRecordFile(client).path}`;
  return [
    ...applied.map((change) =>
      formatRow(change.kind === 'server' ? wrapLabel : addLabel, describeChange(change), 'green'),
    ),
    ...reverted.map((change) =>
      formatRow(change.kind === 'server' ? unwrapLabel : removeLabel, describeChange(change), 'green'),
    ),
    ...[...files].map((file) => formatRow('in', file)),
    ...skipped.map(formatSkippedRow),
    ...conflicts.map((change) => formatRow('conflict', `${describeChange(change)} ${conflictNote}`, 'red')),
    ...failures.map(({ change, message }) => formatRow('failed', `${describeChange(change)}: ${message}`, 'red')),
  ];
}

function formatLimitations({ plan }: SetupResult, hasChecks: boolean): string[] {
  if (plan?.hooksUnavailableReason) return [formatRow('inactive', plan.hooksUnavailableReason, 'yellow')];
  const reason = hasChecks && (plan?.checksUnavailableReason ?? plan?.isolationUnavailableReason);
  return reason ? [formatRow(plan?.checksUnavailableReason ? 'no checks' : 'no isolation', reason, 'yellow')] : [];
}
