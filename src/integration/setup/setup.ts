// `on`, `sync`, `off` and `status` for one client.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { loadSettings } from '../../config/config.ts';
import { applyOverrides } from '../../config/overrides.ts';
import { getStateDirectory, userConfigFile } from '../../config/paths.ts';
import type { Settings } from '../../engine/settings.ts';
import { toHashedFileName } from '../../platform/git.ts';
import { withLock } from '../../platform/state-file.ts';
import { UserError } from '../../util/errors.ts';
import type { JsonObject } from '../../util/json.ts';
import { getLauncherPath, probeRemoteServer } from '../launch/wrapping.ts';
import { isSameValue } from './fields.ts';
import type { Installer, InstallPlan, SetupClient } from './installer.ts';
import { removeOrphanedRecordFiles, SetupJournal } from './journal.ts';
import { writeLauncher } from './launcher.ts';
import {
  applySteps,
  computeRemovalSteps,
  computeSteps,
  isSameTarget,
  type ReconcileSteps,
  type StepOptions,
} from './reconcile.ts';
import {
  type ConfigChange,
  computeSyncFingerprint,
  isSynced,
  openRecordFile,
  type SetupRecord,
  type SkippedServer,
} from './record.ts';

/** The user waits for `on`, so `on` defers a slow server to the next `sync`. */
const probeTimeoutMsByCommand = { on: 5000, sync: 15_000 };
const probeRetryDelayMs = 3_600_000;

export interface SetupTarget {
  client: SetupClient;
  /** Defaults to the executable that `on` found. */
  binary?: string;
}

export interface SetupResult {
  applied: ConfigChange[];
  reverted: ConfigChange[];
  conflicts: ConfigChange[];
  failures: { change: ConfigChange; message: string }[];
  skipped: SkippedServer[];
  plan?: InstallPlan;
}

export interface SetupInspection {
  record: SetupRecord;
  settings: Settings;
  plan: InstallPlan;
  steps: ReconcileSteps;
  /** The changes that are in the client's config, unedited. */
  intact: ConfigChange[];
  /** Returns false if the user has changed a server since `plan` was computed. */
  isCurrent(): boolean;
}

export async function enableClient(
  target: Required<SetupTarget>,
  choices: SetupRecord['choices'],
  dryRun = false,
): Promise<SetupResult> {
  if (process.platform === 'win32') {
    throw new UserError(`A persistent setup needs /bin/sh. On Windows, use: speculate run ${target.client.name}`);
  }
  const newRecord = createRecord(target, choices, await loadSettings());
  const selectRecord = (storedRecord?: SetupRecord) => ({ ...newRecord, changes: storedRecord?.changes ?? [] });
  return withJournal(target, selectRecord, !dryRun, async (journal, installer) => {
    const inspection = await planInstall(journal, installer, process.cwd(), true, probeTimeoutMsByCommand.on);
    if (!dryRun) return applyPlan(target.client, journal, installer, inspection, 0);
    const { plan, steps, intact } = inspection;
    const reverted = steps.toRevert.filter((change) => intact.includes(change));
    return { ...steps, applied: steps.toApply, reverted, failures: [], plan };
  }) as Promise<SetupResult>;
}

/** Returns `undefined` if the client is off, or if a concurrent `sync` has done the work. */
export function syncClient(target: SetupTarget, force = false): Promise<SetupResult | undefined> {
  const selectRecord = async (storedRecord?: SetupRecord) =>
    storedRecord?.enabled && (force || !(await isSynced(target.client, storedRecord))) ? storedRecord : undefined;
  return withJournal(target, selectRecord, true, async (journal, installer) => {
    const inspection = await planInstall(journal, installer, process.cwd(), false, probeTimeoutMsByCommand.sync);
    return applyPlan(target.client, journal, installer, inspection, probeRetryDelayMs);
  });
}

/** Returns `undefined` if there was nothing to revert. */
export async function disableClient(target: SetupTarget): Promise<SetupResult | undefined> {
  await removeOrphanedRecordFiles(openRecordFile(target.client).path);
  return withJournal(
    target,
    (storedRecord) => storedRecord && { ...storedRecord, enabled: false, synced: undefined },
    true,
    async (journal, { wrapperVariables }) => {
      await journal.save();
      // Running sessions and conflicting entries still need the launcher, which from now on starts servers unwrapped.
      if (existsSync(getLauncherPath(journal.record.dir)))
        writeLauncher({ name: target.client.name, wrapperVariables }, journal.record, []);
      const steps = computeRemovalSteps(journal);
      const result = await applySteps(journal, steps);
      for (const change of steps.conflicts) change.reported = true;
      await journal.save();
      return { ...steps, ...result };
    },
  );
}

/** Unwraps each server that uses the credentials stored under `credentialsKey`. */
export function unwrapDependentServers(target: SetupTarget, credentialsKey: string): Promise<SetupResult | undefined> {
  const usesCredentials = (change: ConfigChange) => change.login === credentialsKey;
  const selectRecord = (storedRecord?: SetupRecord) =>
    storedRecord?.changes.some(usesCredentials) ? { ...storedRecord, synced: undefined } : undefined;
  return withJournal(target, selectRecord, true, async (journal) => {
    const steps = computeRemovalSteps(journal, usesCredentials);
    return { ...steps, ...(await applySteps(journal, steps)) };
  });
}

/** Modifies nothing and probes no server. For a client that is off, the plan is that of `on` without flags. */
export async function inspectClient(target: Required<SetupTarget>, cwd: string): Promise<SetupInspection> {
  const defaultChoices = { observe: 'hooks', checks: true, wrap: false } as const;
  const disabledRecord = { ...createRecord(target, defaultChoices, await loadSettings()), enabled: false };
  const inspection = withJournal(
    target,
    (storedRecord) => storedRecord ?? disabledRecord,
    false,
    (journal, installer) => planInstall(journal, installer, cwd, false),
  );
  return inspection as Promise<SetupInspection>;
}

function createRecord(
  { client, binary }: Required<SetupTarget>,
  choices: SetupRecord['choices'],
  settings: Settings,
): SetupRecord {
  const dir = join(
    getStateDirectory(settings),
    'installed',
    `${client.name}-${toHashedFileName(openRecordFile(client).path).slice(0, 8)}`,
  );
  const { BASH_ENV, ZDOTDIR } = process.env;
  const userVariables = Object.entries({ BASH_ENV, ZDOTDIR }).filter(([, value]) => !value?.startsWith(dir));
  const locations = { SPECULATE_STATE_DIR: getStateDirectory(settings), SPECULATE_CONFIG: userConfigFile };
  return {
    enabled: true,
    choices,
    binary,
    dir,
    locations,
    shell: Object.fromEntries(userVariables),
    changes: [],
    skipped: [],
  };
}

/** `selectRecord` returns the record to use, or `undefined` if there is no work, and runs again under the lock. */
async function withJournal<T>(
  { client, binary }: SetupTarget,
  selectRecord: (storedRecord?: SetupRecord) => SetupRecord | undefined | Promise<SetupRecord | undefined>,
  isWritable: boolean,
  action: (journal: SetupJournal, installer: Installer) => Promise<T>,
): Promise<T | undefined> {
  const recordFile = openRecordFile(client);
  if (!(await selectRecord(recordFile.read()))) return undefined;
  const runAction = async () => {
    const record = await selectRecord(recordFile.read());
    if (!record) return undefined;
    if (!existsSync(record.binary) && binary) record.binary = binary;
    const installer = await client.createInstaller(binary ?? record.binary);
    try {
      const journal = new SetupJournal(recordFile, record, installer);
      if (isWritable) await journal.recover();
      return await action(journal, installer);
    } finally {
      installer.close();
    }
  };
  return isWritable ? withLock(recordFile.path, runAction) : runAction();
}

/** Without `timeoutMs`, HTTP servers are not probed, and their previous probe results are used. */
async function planInstall(
  journal: SetupJournal,
  installer: Installer,
  cwd: string,
  isExplicit: boolean,
  timeoutMs?: number,
) {
  const { record } = journal;
  const { SPECULATE_CONFIG: config, SPECULATE_STATE_DIR: path } = record.locations;
  const configuredSettings = await loadSettings(existsSync(config) ? config : undefined);
  const flags = { ...record.choices, 'no-checks': !record.choices.checks };
  const settings = applyOverrides({ ...configuredSettings, state: { ...configuredSettings.state, path } }, flags);
  const baselines = new Map<string, JsonObject>();
  const readBaseline = (file: string) => baselines.set(file, journal.readBaseline(file)).get(file) as JsonObject;
  const plan = await installer.createPlan({ record, settings, cwd, readBaseline });
  const isCurrent = () =>
    [...baselines].every(([file, config]) =>
      isSameValue(journal.readBaseline(file)[plan.serversKey], config[plan.serversKey]),
    );
  const probeServer: StepOptions['probeServer'] = async ({ change, remote }) =>
    remote && timeoutMs
      ? probeRemoteServer(remote, settings, timeoutMs)
      : record.skipped.find((skippedServer) => skippedServer.probe && isSameTarget(skippedServer, change));
  const steps = await computeSteps(journal, plan, { isExplicit, settings, probeServer });
  const intact = record.changes.filter((change) => journal.getStatus(change) === 'intact');
  return { record, settings, plan, steps, intact, isCurrent } satisfies SetupInspection;
}

async function applyPlan(
  client: SetupClient,
  journal: SetupJournal,
  { wrapperVariables }: Installer,
  { plan, steps, isCurrent }: SetupInspection,
  retryDelayMs: number,
): Promise<SetupResult> {
  const { record } = journal;
  Object.assign(record, { skipped: steps.skipped, synced: undefined });
  plan.writeFiles(steps.skipped);
  writeLauncher({ name: client.name, wrapperVariables }, record, steps.wrappedServers);
  const result = await applySteps(journal, steps);
  const dependencies = {
    files: [...plan.sourceFiles, record.locations.SPECULATE_CONFIG, getLauncherPath(record.dir)],
    wraps: plan.wrapsServers,
  };
  const retryAt = steps.skipped.some(({ probe }) => probe === 'unreachable') ? Date.now() + retryDelayMs : undefined;
  if (result.failures.length === 0 && isCurrent())
    record.synced = { ...dependencies, stamp: await computeSyncFingerprint(client, dependencies), retryAt };
  await journal.save();
  return { ...steps, ...result, plan };
}
