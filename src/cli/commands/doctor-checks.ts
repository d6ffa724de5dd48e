import { isDisabled } from '../../config/config.ts';
import { getStateDirectory } from '../../config/paths.ts';
import { failureReasons, formatFailure } from '../../engine/failure.ts';
import type { Capabilities } from '../../engine/job.ts';
import { type Check, checkClasses } from '../../engine/operation.ts';
import type { Settings } from '../../engine/settings.ts';
import { Permissions } from '../../host/permissions.ts';
import { WorktreeResolver } from '../../host/worktrees.ts';
import { persistentFailureReasons } from '../../predict/checks/check-predictor.ts';
import { toCheckCommand } from '../../predict/checks/command.ts';
import { DurationModel } from '../../predict/checks/durations.ts';
import { isExcludedCheck, listCandidateChecks } from '../../shell/project-checks.ts';
import { parseCheck } from '../../shell/shell-call.ts';
import { formatRedactedCommand } from '../../stats/redaction.ts';
import { inspectDatabase } from '../../stats/stored-data.ts';
import { summarize } from '../../stats/summary.ts';
import { type LastFailure, readLastFailures } from '../../stats/trace-store.ts';
import { readUsage } from '../../stats/usage-store.ts';
import { GrantStore } from '../../store/grants.ts';
import { ModelStore } from '../../store/model-store.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { dayMs } from '../../util/format.ts';
import { quoteWord } from '../../util/text.ts';

export type CheckDiagnosis = ReturnType<typeof diagnoseChecks>['checks'][number];

/** Agents produce unboundedly many command variants, so only this many recorded commands are diagnosed. */
const maxRecordedCommands = 20;
const suppressedMessage =
  'jobs kept being discarded; the command is retried later, or after `speculate memory clear --all`';

/** Diagnoses the project's checks, the allowed checks and the recently run checks. The keys are part of `--json`. */
export function diagnoseChecks(cwd: string, settings: Settings, capabilities: Capabilities) {
  const worktrees = new WorktreeResolver(cwd);
  const { workspace } = worktrees;
  const grants = new GrantStore(settings, workspace);
  const permissions = new Permissions({
    settings,
    grants,
    worktrees,
    getClient: () => undefined,
    getServerIdentity: String,
  });
  const since = Date.now() - settings.state.retentionDays * dayMs;
  const errors = inspectDatabase(settings).errors;
  const { rows } = readUsage(getStateDirectory(settings), { workspace, since });
  const { byCommand } = summarize(rows);
  const durations = new DurationModel(new ModelStore(settings).getWorkspaceState(workspace));
  const failures = readLastFailures(settings, workspace);

  const checksByCommand = new Map(
    listProjectChecks(cwd, settings).map((check) => [formatRedactedCommand(check), check as Check | undefined]),
  );
  const recordedCommands = new Set([...failures, ...byCommand].map(({ command }) => command));
  for (const command of [
    ...listAllowedCommands(grants, errors),
    ...[...recordedCommands].slice(0, maxRecordedCommands),
  ]) {
    if (!checksByCommand.has(command)) checksByCommand.set(command, parseCheck(command, cwd));
  }
  for (const name of checkClasses) {
    const pin = settings.checks.pin[name];
    if (pin === undefined || parseCheck(pin, cwd, name)) continue;
    errors.push(`checks.pin.${name} is never predicted: the value must be one command that exits and fixes nothing`);
  }

  const checks = [...checksByCommand].map(([command, check]) => {
    const skipReason = getCheckSkipReason(check, settings, capabilities, permissions);
    const isSuppressed = !skipReason && check && isCheckSuppressed(check, durations, worktrees);
    const reason = isSuppressed ? suppressedMessage : skipReason;
    const { hits = 0, joins = 0, misses = 0 } = byCommand.find((row) => row.command === command) ?? {};
    // The misses of a suppressed command show only that no job was started, so the persistent failure is reported.
    const lastFailure = (
      isSuppressed ? readLastFailures(settings, workspace, persistentFailureReasons) : failures
    ).find((failure) => failure.command === command);
    const location = capabilities.writes === 'direct' ? 'in place' : 'as an isolated run';
    const condition = settings.rulesOnly
      ? "the client's rules allow it"
      : 'the client allows it or it was approved here';
    return {
      command,
      class: check?.class ?? null,
      guessed: !reason,
      why: reason ?? `${location}, when ${condition}`,
      served: hits + joins,
      missed: misses,
      lastMiss: lastFailure ? toLastMiss(lastFailure) : null,
    };
  });
  return { checks, problems: errors };
}

/** Returns the first eligible check of each class, or the first excluded check if none is eligible. */
function listProjectChecks(cwd: string, { checks }: Settings): Check[] {
  return listCandidateChecks(cwd, checks).flatMap(
    (candidates) => candidates.find((check) => !isExcludedCheck(check, checks)) ?? candidates[0] ?? [],
  );
}

function listAllowedCommands(grants: GrantStore, errors: string[]): string[] {
  try {
    return grants.list().flatMap((grant) => (grant.kind === 'in-place' && grant.command) || []);
  } catch (error) {
    errors.push(getErrorMessage(error));
    return [];
  }
}

function getCheckSkipReason(
  check: Check | undefined,
  settings: Settings,
  capabilities: Capabilities,
  permissions: Permissions,
) {
  if (isDisabled()) return 'SPECULATE_DISABLE is set';
  if (!settings.checks.enabled) return 'checks.enabled is false';
  if (!check) return 'the command is not recognised as a check here';
  if (isExcludedCheck(check, settings.checks)) {
    return isExcludedCheck(check, { ...settings.checks, exclude: [] })
      ? 'the script watches, serves, deploys, installs or fixes'
      : 'checks.exclude matches the command';
  }
  if (capabilities.writes === 'direct' && check.class === 'build') return 'builds never run speculatively in place';
  const failure = permissions.findDenial(check, capabilities);
  if (failure?.reason !== 'unavailable') return failure && (failure.detail ?? formatFailure(failure));
  return `${failure.detail}; to allow it: speculate allow ${quoteWord(formatRedactedCommand(check))}`;
}

/** The model has separate statistics for merged and split output streams, and the agent may use either. */
function isCheckSuppressed(check: Check, durations: DurationModel, worktrees: WorktreeResolver): boolean {
  const worktree = worktrees.findWorktree(check.cwd) ?? check.cwd;
  const variants = (['merged', 'split'] as const).map((streams) => toCheckCommand({ ...check, streams }, worktree));
  const usableVariants = variants.filter((variant) => durations.getUsableFraction(variant) > 0);
  return (
    usableVariants.length < variants.length && !usableVariants.some((variant) => durations.getTiming(variant).jobMs)
  );
}

function toLastMiss(failure: LastFailure) {
  const { at, reason, type } = failure;
  // The advice for `unavailable` is to run `doctor`, so it is omitted.
  const { advice } = (reason === 'unavailable' ? {} : failureReasons[reason]) as { advice?: string };
  return { at: new Date(at).toISOString(), type, reason, means: formatFailure(failure), advice };
}
