import { existsSync, openSync, realpathSync, writeFileSync } from 'node:fs';
import { capabilitiesByMode } from '../engine/job.ts';
import { type Check, getCacheKey, type Operation } from '../engine/operation.ts';
import type { Settings } from '../engine/settings.ts';
import { isExcludedCheck, resolveChecks } from '../shell/project-checks.ts';
import { memoize } from '../util/collections.ts';
import { getErrorMessage, UserError } from '../util/errors.ts';
import type { LoadedSession, SourceFile } from './history/session-reader.ts';
import { getDefaultCapabilities, Replay, type ReplayOptions } from './replay.ts';
import { type LocalSavings, type ReplayReport, ReportBuilder } from './report.ts';
import type { SimulationResult } from './simulate-session.ts';
import type { JobLine, TraceSession } from './trace-format.ts';

/** Creates the options with which a replay of the user's history reads the projects' current files. */
export function createLocalProjectOptions({
  checks,
}: Settings): Required<Pick<ReplayOptions, 'listProjectChecks' | 'getCapabilities'>> {
  const isExcluded = memoize((check: Check) => isExcludedCheck(check, checks), getCacheKey);
  return {
    listProjectChecks: memoize((cwd) => resolveChecks(cwd, checks), String),
    getCapabilities: (operation) =>
      operation.kind === 'check' && isExcluded(operation)
        ? { reason: 'not-permitted' }
        : getDefaultCapabilities(operation),
  };
}

/** Creates a decisions file, and returns its append function. The mode is 0600, because decisions contain arguments. */
export function openDecisionsFile(path: string, inputs: readonly SourceFile[]): (jobs: readonly JobLine[]) => void {
  function withWriteError<T>(action: () => T): T {
    try {
      return action();
    } catch (error) {
      throw new UserError(`Cannot write ${path}: ${getErrorMessage(error)}`);
    }
  }

  const fd = withWriteError(() => {
    const isInput = existsSync(path) && inputs.some((input) => realpathSync(input.path) === realpathSync(path));
    if (isInput) throw new Error('the path is one of the files to replay');
    return openSync(path, 'w', 0o600);
  });
  return (jobs) => withWriteError(() => writeFileSync(fd, jobs.map((job) => `${JSON.stringify(job)}\n`).join('')));
}

/** Whether the user has allowed speculative in-place execution of `check`. */
export type InPlacePredicate = (check: Check, workspace: string) => boolean;

export interface EstimateOptions extends Pick<ReplayOptions, 'settings' | 'policy' | 'record'> {
  /** Set on a machine that cannot isolate checks. */
  isAllowedInPlace?: InPlacePredicate;
  /** Called after each session, with the result for isolated checks. */
  onSession(session: TraceSession, result: SimulationResult): void;
}

/** Replays `sessions` with isolated checks, and the user's history also with this machine's capabilities. */
export async function estimateSavings(
  sessions: AsyncIterable<LoadedSession>,
  options: EstimateOptions,
): Promise<ReplayReport> {
  const { settings, policy, record, isAllowedInPlace, onSession } = options;
  const localOptions = { settings, policy, ...createLocalProjectOptions(settings) };
  const historyReplay = new Replay({ ...localOptions, record });
  const currentGrantsReplay = isAllowedInPlace && createInPlaceReplay(localOptions, isAllowedInPlace);
  const allGrantsReplay = createInPlaceReplay(localOptions, (check) => check.class !== 'build');
  /** The workspaces in which an allowed check has occurred. All others skip `currentGrantsReplay`. */
  const workspacesWithGrants = new Set<string>();
  const builder = new ReportBuilder();
  let traceReplay: { file: LoadedSession['traceFile']; replay: Replay } | undefined;

  function computeLocalSavings({ session, traceFile }: LoadedSession, isolatedResult: SimulationResult): LocalSavings {
    if (!currentGrantsReplay) return { nowMs: sumHiddenMs(isolatedResult) };
    if (traceFile) return { nowMs: sumHiddenMs(isolatedResult, 'read') };
    const { workspace } = session;
    if (
      isolatedResult.waits.some(({ operation }) => operation.kind === 'check' && isAllowedInPlace(operation, workspace))
    )
      workspacesWithGrants.add(workspace);
    const checksMs = workspacesWithGrants.has(workspace)
      ? sumHiddenMs(currentGrantsReplay.simulate(session), 'check')
      : 0;
    return {
      nowMs: sumHiddenMs(isolatedResult, 'read') + checksMs,
      afterAllowMs: sumHiddenMs(allGrantsReplay.simulate(session)),
    };
  }

  for await (const loadedSession of sessions) {
    const { session, traceFile } = loadedSession;
    // Each trace file starts with an empty model, and its projects are not resolved on this machine.
    if (traceFile && traceFile !== traceReplay?.file)
      traceReplay = { file: traceFile, replay: new Replay({ settings, policy, record }) };
    const result = (traceFile && traceReplay ? traceReplay.replay : historyReplay).simulate(session);
    builder.add(session.workspace ?? '', result, computeLocalSavings(loadedSession, result));
    onSession(session, result);
  }
  return builder.build();
}

function createInPlaceReplay(
  options: ReplayOptions & ReturnType<typeof createLocalProjectOptions>,
  isAllowedInPlace: InPlacePredicate,
): Replay {
  return new Replay({
    ...options,
    useLowEffort: (kind) => kind === 'check',
    getCapabilities(operation, workspace) {
      const capabilities = options.getCapabilities(operation, workspace);
      if (operation.kind === 'read' || 'reason' in capabilities) return capabilities;
      return isAllowedInPlace(operation, workspace) ? capabilitiesByMode['in-place'] : { reason: 'unavailable' };
    },
  });
}

function sumHiddenMs({ waits }: SimulationResult, kind?: Operation['kind']): number {
  return waits.reduce(
    (sum, { operation, hiddenMs }) => sum + (kind && operation.kind !== kind ? 0 : Math.round(hiddenMs)),
    0,
  );
}
