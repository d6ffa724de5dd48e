// Reconciles a client's config with an install plan, one change at a time.
import { getReadSettings, type Settings } from '../../engine/settings.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { isFullyApplied, isSameValue } from './fields.ts';
import { type InstallPlan, isPrefetchEnabled, type ServerCandidate } from './installer.ts';
import type { SetupJournal } from './journal.ts';
import type { WrappedServer } from './launcher.ts';
import type { ChangeTarget, ConfigChange, SkippedServer } from './record.ts';

export interface ReconcileSteps {
  toRevert: ConfigChange[];
  toApply: ConfigChange[];
  /** Changes that the user has edited. They are not modified. */
  conflicts: ConfigChange[];
  skipped: SkippedServer[];
  /** The servers that the launcher is to wrap. */
  wrappedServers: WrappedServer[];
}

export interface StepOptions {
  /** True for `on`. No other command restores a plugin or a hook that the user has removed. */
  isExplicit: boolean;
  settings: Settings;
  /** Called for each HTTP server that is not wrapped yet. Returns the reason to skip the server, if any. */
  probeServer(server: ServerCandidate): Promise<Pick<SkippedServer, 'why' | 'probe'> | undefined>;
}

export function isServerChange({ kind }: ChangeTarget): boolean {
  return kind === 'server' || kind === 'copy';
}

export function isSameTarget(first: Omit<ChangeTarget, 'kind'>, second: Omit<ChangeTarget, 'kind'>): boolean {
  return first.name === second.name && first.project === second.project;
}

export async function computeSteps(
  journal: SetupJournal,
  plan: InstallPlan,
  { isExplicit, settings, probeServer }: StepOptions,
) {
  const steps: ReconcileSteps = { toRevert: [], toApply: [], conflicts: [], skipped: [], wrappedServers: [] };
  const servers = plan.servers.filter(({ change }) => isPrefetchEnabled(settings, change.name));
  const expectedChanges = [...plan.managedChanges, ...servers.map(({ change }) => change)];
  const findMatch = (change: ConfigChange, candidates: readonly ConfigChange[]) =>
    candidates.find((candidate) => candidate.kind === change.kind && isSameTarget(candidate, change));

  const retainedChanges: ConfigChange[] = [];
  for (const change of journal.record.changes.toReversed()) {
    const status = journal.getStatus(change);
    const match = findMatch(change, expectedChanges);
    const isCurrent = () =>
      match &&
      isSameValue(getEffect(match), getEffect(change)) &&
      (isServerChange(change) || isFullyApplied(journal.readConfig(change.file), change.fields));
    if (status === 'edited' && (!isExplicit || journal.referencesLauncher(change))) steps.conflicts.push(change);
    else if ((status === 'intact' && isCurrent()) || (!isExplicit && !isServerChange(change)))
      retainedChanges.push(change);
    else steps.toRevert.push(change);
  }

  const isNew = (change: ConfigChange) => !findMatch(change, [...retainedChanges, ...steps.conflicts]);
  if (isExplicit) steps.toApply.push(...plan.managedChanges.filter(isNew));
  const probeFailures = await Promise.all(
    servers.map((server) => isNew(server.change) && server.remote && probeServer(server)),
  );
  for (const [index, { change, deny }] of servers.entries()) {
    const { name, project, key } = change;
    const probeFailure = probeFailures[index];
    if (probeFailure) steps.skipped.push({ name, project, ...probeFailure });
    else if (isNew(change)) steps.toApply.push(change);
    const modeFlags = journal.record.choices.mode && [`--mode=${getReadSettings(settings, name).mode}`];
    steps.wrappedServers.push({
      key,
      flags: [`--name=${name}`, ...(modeFlags ?? []), ...deny.map((tool) => `--deny=${tool}`)],
    });
  }
  // An edited copy is now the user's entry, and must still start.
  steps.wrappedServers.push(...steps.conflicts.flatMap(({ key }) => (key ? { key, flags: ['--mode=off'] } : [])));
  const disabledServers = plan.servers.filter((server) => !servers.includes(server));
  steps.skipped.push(
    ...disabledServers.map(({ change: { name, project } }) => ({ name, project, why: "the server's mode is off" })),
    ...plan.skipped.filter((server) => !steps.conflicts.some((change) => isSameTarget(change, server))),
  );
  return steps;
}

/** A conflict stays in the record until it has been reported and no longer references the launcher. */
export function computeRemovalSteps(
  journal: SetupJournal,
  isSelected: (change: ConfigChange) => boolean = () => true,
): ReconcileSteps {
  const changes = journal.record.changes.filter(isSelected).toReversed();
  const conflicts = changes.filter(
    (change) => journal.getStatus(change) === 'edited' && (!change.reported || journal.referencesLauncher(change)),
  );
  return {
    toRevert: changes.filter((change) => !conflicts.includes(change)),
    toApply: [],
    conflicts,
    skipped: [],
    wrappedServers: [],
  };
}

/** Returns the changes that were reverted and applied. A failed step does not prevent the other steps. */
export async function applySteps(journal: SetupJournal, steps: ReconcileSteps) {
  const reverted: ConfigChange[] = [];
  const applied: ConfigChange[] = [];
  const failures: { change: ConfigChange; message: string }[] = [];
  for (const change of steps.toRevert) {
    const wasIntact = journal.getStatus(change) === 'intact';
    try {
      await journal.revert(change);
      if (wasIntact) reverted.push(change);
    } catch (error) {
      failures.push({ change, message: getErrorMessage(error) });
    }
  }
  for (const change of steps.toApply) {
    try {
      if (await journal.apply(change)) applied.push(change);
      else failures.push({ change, message: 'the entry was modified concurrently' });
    } catch (error) {
      failures.push({ change, message: getErrorMessage(error) });
    }
  }
  return { reverted, applied, failures };
}

function getEffect({ fields }: ConfigChange): unknown {
  return fields.map(({ path, after, adds }) => [path, after, adds]);
}
