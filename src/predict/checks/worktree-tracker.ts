import { relative, sep } from 'node:path';
import { getChangedPaths, isDocumentationFile } from '../../engine/invalidation.ts';
import type { Call, ShellCall } from '../../engine/operation.ts';
import { ModelState } from '../model-state.ts';
import { WorktreeActivity } from './activity.ts';
import { type CheckCandidate, ExampleCollector, type TrainingExample } from './calibration.ts';
import { type CheckCommand, listFailingTestFiles, retargetCommand, toCheckCommand } from './command.ts';
import type { DurationModel } from './durations.ts';
import {
  type CheckContext,
  type CommandStats,
  computeCommandFeatures,
  computeContextFeatures,
  listContextKeys,
  type PromptFeatures,
} from './features.ts';
import { type CommandFrequencies, ConditionalFrequencyTable, retargetedCommandId } from './frequencies.ts';
import { getClassProbabilities, type PriorTable } from './model.ts';
import { getCallSignature, hasFailureOutput } from './signature.ts';

/** The state that the worktree trackers of one session share. */
export interface WorkspaceModel {
  modelState: ModelState;
  commandFrequencies: CommandFrequencies;
  durations: DurationModel;
  prior: PriorTable;
  onExamples(examples: TrainingExample[]): void;
}

/** A context, and the commands that could run next. */
export interface CandidateSet {
  context: CheckContext;
  knownCommands: readonly CommandStats[];
  /** The known commands that are worth scoring in this context. */
  candidates: CheckCandidate[];
}

const maxRecentCommands = 10;
/** A file read or a search does not raise a log benefit-cost ratio from below this value to the job threshold. */
const pruneThreshold = Math.log(0.004);

/** Tracks the agent's calls in one worktree, updates the model state, and builds the model's input. */
export class WorktreeTracker {
  readonly worktree: string;
  readonly activity = new WorktreeActivity();
  readonly #workspaceModel: WorkspaceModel;
  readonly #workspaceFrequencies: ConditionalFrequencyTable;
  readonly #sessionFrequencies = new ConditionalFrequencyTable(new ModelState());
  readonly #exampleCollector: ExampleCollector;
  #retargetedCommands: CheckCommand[] = [];
  #commandStats: CommandStats[] = [];
  /** The `DurationModel.revision` for which `#commandStats` is valid. Reset by a check or an edit. */
  #statsRevision: number | undefined;
  #candidates: CheckCandidate[] = [];
  /** The command retargeted to the latest edit. */
  #latestRetargeted: CheckCommand | undefined;
  #isCheckRunning = false;
  #turn: string | undefined;
  #isBatched = false;

  constructor(worktree: string, workspaceModel: WorkspaceModel) {
    this.worktree = worktree;
    this.#workspaceModel = workspaceModel;
    this.#workspaceFrequencies = new ConditionalFrequencyTable(workspaceModel.modelState);
    this.#exampleCollector = new ExampleCollector(workspaceModel.onExamples);
  }

  onCallStarted(call: Call, turn: string | undefined, changesCode: boolean, now: number): void {
    if (changesCode) this.#exampleCollector.endEditInterval(now);
    this.#isBatched = turn !== undefined && turn === this.#turn;
    this.#turn = turn;
    if (call.kind === 'look') this.activity.recordRead(call.paths);
    if (call.kind !== 'shell' || call.checks.length === 0) return;
    this.activity.recordLineStart(call);
    for (const command of this.listCommands(call)) {
      if (command.isStorable) this.#recordStorableRun(command);
      this.#sessionFrequencies.recordRun(command.id);
      if (this.#retargetedCommands.some(({ id }) => id === command.id) && !this.activity.uses.has(command.id)) {
        for (const frequencies of [this.#workspaceFrequencies, this.#sessionFrequencies])
          frequencies.recordRun(retargetedCommandId);
      }
      this.#exampleCollector.recordRequest(command.id, now);
      this.#workspaceModel.commandFrequencies.recordRun(command);
    }
    if (changesCode) this.#recordEdit(call);
    for (const command of this.listCommands(call)) this.activity.recordCheck(command);
    this.#isCheckRunning = true;
    this.#statsRevision = undefined;
  }

  onCallFinished(call: Call, hasErrorStatus: boolean, result: string | undefined, changesCode: boolean): void {
    const checks = call.kind === 'shell' ? this.listCommands(call) : [];
    const failed = hasErrorStatus || (checks.length > 0 && hasFailureOutput(result));
    this.activity.recordSignature(getCallSignature(call, failed));
    for (const command of checks) {
      this.#exampleCollector.recordDuration(command.id, this.#workspaceModel.durations.getTiming(command).expectedMs);
      const use = this.activity.uses.get(command.id);
      if (use) use.failed = failed;
    }
    if (checks.length > 0) {
      this.#isCheckRunning = false;
      this.activity.recordLineEnd(result ?? '', failed);
      this.#retargetCommands(failed ? listFailingTestFiles(result) : []);
    } else if (changesCode) this.#recordEdit(call);
  }

  listCommands({ checks }: ShellCall): CheckCommand[] {
    return checks.map(({ check }) => toCheckCommand(check, this.worktree));
  }

  /** Call once for each event that may change the probabilities, because this also records the current context keys. */
  createCandidateSet(prompt: PromptFeatures, thinkTimeMs: number, now: number): CandidateSet {
    const context = this.#createContext(prompt, thinkTimeMs);
    const contextFeatures = computeContextFeatures(context);
    const candidates = this.#listRetainedCommands().map((stats) => ({
      stats,
      contextFeatures,
      commandFeatures: computeCommandFeatures(context, stats),
      logBenefitCostRatio: 0,
    }));
    this.#candidates = candidates;
    this.#exampleCollector.addContext(candidates, now);
    return { context, knownCommands: this.#commandStats, candidates };
  }

  endEditInterval(now: number): void {
    this.#exampleCollector.endEditInterval(now);
    this.#endFrequencyIntervals();
  }

  #createContext(prompt: PromptFeatures, thinkTimeMs: number): CheckContext {
    const { activity } = this;
    const contextKeys = listContextKeys(activity, this.#isCheckRunning);
    return {
      activity,
      isCheckRunning: this.#isCheckRunning,
      isBatched: this.#isBatched,
      prompt,
      thinkTimeMs,
      retargeted: this.#latestRetargeted && { command: this.#latestRetargeted, runRate: this.#getRetargetedRunRate() },
      classProbabilities: getClassProbabilities(this.#workspaceModel.prior, activity.recentSignatures),
      frequencies: [
        ...contextKeys.workspace.map((contextKey) => this.#workspaceFrequencies.observeKey(contextKey)),
        ...contextKeys.session.map((contextKey) => this.#sessionFrequencies.observeKey(contextKey)),
      ],
    };
  }

  #getRetargetedRunRate(): number {
    const { uses, checksSinceEdit } = this.activity;
    if (!this.#latestRetargeted || uses.has(this.#latestRetargeted.id) || checksSinceEdit > 0) return 0;
    const runRate = this.#sessionFrequencies.observeKey('retargeted').getRate(retargetedCommandId);
    // A lower rate may be coincidence.
    return runRate >= 0.5 ? runRate : 0;
  }

  /** Half of all calls only read files, and after such a call most commands are not worth scoring again. */
  #listRetainedCommands(): CommandStats[] {
    if (this.#statsRevision !== this.#workspaceModel.durations.revision) return this.#computeCommandStats();
    const { signature } = this.activity;
    if (signature !== 'look' && signature !== 'search') return this.#commandStats;
    return this.#candidates
      .filter(({ logBenefitCostRatio }) => logBenefitCostRatio > pruneThreshold)
      .map(({ stats }) => stats);
  }

  #computeCommandStats(): CommandStats[] {
    const { commandFrequencies, durations } = this.#workspaceModel;
    const recentCommands = [...this.activity.uses.values()].slice(-maxRecentCommands).map(({ command }) => command);
    const allCommands = [...this.#retargetedCommands, ...commandFrequencies.commands, ...recentCommands];
    const commands = new Map(allCommands.map((command) => [command.id, command]));
    this.#statsRevision = durations.revision;
    this.#commandStats = [...commands.values()].map((command) => ({
      command,
      sessionFrequency: commandFrequencies.getFrequency(command),
      expectedMs: durations.getTiming(command).expectedMs,
      meanMs: durations.getMeanMs(command),
      isRetargeted: this.#retargetedCommands.some(({ id }) => id === command.id),
    }));
    return this.#commandStats;
  }

  #recordStorableRun({ id, check }: CheckCommand): void {
    const { editsSinceCheck, latestUse } = this.activity;
    // Frozen: the description is the key of the pattern's row.
    const cause = editsSinceCheck > 0 ? 'an edit' : latestUse ? `a ${latestUse.command.check.class} check` : 'a prompt';
    this.#workspaceFrequencies.recordRun(id);
    this.#workspaceModel.modelState.recordPattern(`${check.text} follows ${cause}`);
  }

  #endFrequencyIntervals(): void {
    this.#workspaceFrequencies.endEditInterval();
    this.#sessionFrequencies.endEditInterval();
  }

  #recordEdit(call: Call): void {
    const changedPaths = getChangedPaths(call);
    const codePaths = changedPaths === 'any' ? [] : changedPaths.filter((path) => !isDocumentationFile(path));
    const paths = codePaths.map((path) => relative(this.worktree, path).replaceAll(sep, '/'));
    this.#endFrequencyIntervals();
    this.activity.recordEdit(paths);
    this.#latestRetargeted = this.#retargetCommands(paths.slice(-2)).at(-1);
  }

  /** Retargets the latest test command that has a selector to each of `paths`. */
  #retargetCommands(paths: readonly string[]): CheckCommand[] {
    if (paths.length === 0) return [];
    this.#statsRevision = undefined;
    const knownCommands = [
      ...this.#workspaceModel.commandFrequencies.commands.toReversed(),
      ...[...this.activity.uses.values()].map(({ command }) => command),
    ];
    const baseCommands = knownCommands
      .filter(({ hasSelector, check }) => hasSelector && check.class === 'test')
      .slice(-3);
    const retargetedCommands = paths.flatMap((path) =>
      baseCommands.flatMap((baseCommand) => retargetCommand(baseCommand, path) ?? []).slice(-1),
    );
    this.#retargetedCommands = [...this.#retargetedCommands, ...retargetedCommands]
      .filter(({ id }, i, commands) => commands.findLastIndex((command) => command.id === id) === i)
      .slice(-2);
    return retargetedCommands;
  }
}
