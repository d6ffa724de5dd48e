import type { ClientDefinition } from '../../clients/client.ts';
import { isDisabled } from '../../config/config.ts';
import { isServerChange } from '../../integration/setup/reconcile.ts';
import { type ConfigChange, openRecordFile } from '../../integration/setup/record.ts';
import { inspectClient } from '../../integration/setup/setup.ts';
import { isWithin } from '../../platform/files.ts';
import { findWorkspace } from '../../platform/git.ts';
import { GrantStore } from '../../store/grants.ts';
import { type ClientFlags, mapClients, requireDirectory } from '../flags.ts';
import { getIsolationUnavailableReason } from '../isolation.ts';
import { printJson, sanitizeText } from '../output.ts';
import { describeChange, formatClientHeading, formatRow, formatSkippedRow } from './setup.ts';

/** One element of `clients` in the output of `status --json`. Its keys are a public interface. */
type ClientStatus = Awaited<ReturnType<typeof readClientStatus>>;

export async function runStatus(path: string, flags: ClientFlags & { json?: boolean }): Promise<void> {
  const cwd = requireDirectory(path);
  const results = await mapClients(flags, async (client, binary) => ({
    client,
    status: await readClientStatus(client, binary, cwd, flags),
  }));
  const statuses = results.map(({ status }) => status);
  const projects = [...new Set(statuses.flatMap(({ setup }) => setup?.projects ?? []))];
  if (flags.json) return printJson({ version: 1, path: cwd, projects, clients: statuses });
  console.log(results.flatMap(({ client, status }) => formatClientStatus(client, status)).join('\n'));
  if (projects.length > 0)
    console.log(['\nProjects with wrapped servers:', ...projects.map(sanitizeText)].join('\n  '));
  if (statuses.some(({ installed, on }) => installed && !on)) {
    console.log('\nA client that is off speculates only under `speculate run`. `speculate on` turns it on.');
  }
}

async function readClientStatus(client: ClientDefinition, binary: string | undefined, cwd: string, flags: ClientFlags) {
  const state = {
    client: client.name,
    installed: binary !== undefined,
    on: openRecordFile(client).read()?.enabled ?? false,
  };
  if (!binary) return { ...state, setup: undefined };
  const { record, settings, plan, steps, intact } = await inspectClient({ client, binary }, cwd);
  const appliesToCwd = ({ project }: { project?: string }) => !project || isWithin(cwd, project);
  const listNames = (changes: readonly ConfigChange[]) => changes.filter(appliesToCwd).map(({ name }) => name);
  const active = intact.filter((change) => !isServerChange(change)).map(describeChange);
  const missing = plan.managedChanges.map(describeChange).filter((description) => !active.includes(description));
  const noChecksReason = isDisabled()
    ? 'SPECULATE_DISABLE is set'
    : settings.checks.enabled
      ? plan.checksUnavailableReason
      : 'checks are turned off';
  const reason =
    noChecksReason ?? plan.isolationUnavailableReason ?? (await getIsolationUnavailableReason(settings, flags));
  const hasInPlaceGrant = new GrantStore(settings, findWorkspace(cwd)).list().some(({ kind }) => kind === 'in-place');
  const executionMode = !reason ? 'shadow' : !noChecksReason && hasInPlaceGrant ? 'in-place' : null;
  const notes = (executionMode && (await client.listShellWarnings?.())) ?? [];
  const setup = {
    choices: record.choices,
    active,
    missing: record.enabled ? missing : [],
    hooks: { trusted: plan.trusted ?? null, blocked: plan.hooksUnavailableReason ?? null },
    wrapsServers: plan.wrapsServers,
    wrapped: listNames(intact.filter(isServerChange)),
    awaitingSync: record.enabled ? listNames(steps.toApply) : [],
    skipped: record.enabled ? steps.skipped.filter(appliesToCwd) : [],
    conflicts: steps.conflicts.map(describeChange),
    checks: { way: executionMode, why: reason ?? null, notes },
    projects: record.changes.flatMap(({ project }) => project ?? []),
  };
  return { ...state, setup };
}

function formatClientStatus(client: ClientDefinition, { on, setup }: ClientStatus): string[] {
  if (!setup) return [formatClientHeading(client, on ? 'on, but not installed any more' : 'not installed')];
  const { hooks, checks, active, missing, wrapped, awaitingSync } = setup;
  const location = checks.way === 'in-place' ? `in place where allowed, because ${checks.why}` : 'in isolation';
  const hasHooks = on && !hooks.blocked;
  const rows = [
    active.length > 0 && formatRow('active', active.join(', '), 'green'),
    missing.length > 0 && formatRow('missing', `${missing.join(', ')}; run \`speculate on\``, 'red'),
    on && hooks.blocked && formatRow('inactive', hooks.blocked, 'yellow'),
    on && hooks.trusted === true && formatRow('hooks', 'trusted', 'green'),
    hasHooks && hooks.trusted === false && formatRow('hooks', `not trusted. ${client.hookTrustInstruction}`, 'yellow'),
    hasHooks && !setup.wrapsServers && missing.length === 0 && formatRow('servers', 'all, through the plugin', 'green'),
    wrapped.length > 0 && formatRow('wrapped', wrapped.join(', '), 'green'),
    awaitingSync.length > 0 && formatRow('new', `${awaitingSync.join(', ')}; \`sync\` wraps them`, 'yellow'),
    ...setup.skipped.map(formatSkippedRow),
    ...setup.conflicts.map((name) => formatRow('conflict', `${name} was edited after Speculate wrote it`, 'red')),
    checks.way
      ? formatRow('checks', `can run speculatively ${location}`, 'green')
      : formatRow('checks', `not run speculatively: ${checks.why}`, 'yellow'),
    ...checks.notes.map((note) => formatRow('note', note, 'yellow')),
  ];
  return [formatClientHeading(client, on ? 'on' : 'off'), ...rows.filter((line) => typeof line === 'string')];
}
