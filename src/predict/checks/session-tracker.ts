import type { CallId } from '../../engine/events.ts';
import { changesCode, getChangedPaths, type InvalidationContext } from '../../engine/invalidation.ts';
import type { Call, Check } from '../../engine/operation.ts';
import type { Observation } from '../../engine/predictor.ts';
import { isWithin } from '../../platform/files.ts';
import { BoundedMap } from '../../util/collections.ts';
import type { ModelState } from '../model-state.ts';
import { DurationModel } from './durations.ts';
import { PromptFeatures } from './features.ts';
import { CommandFrequencies } from './frequencies.ts';
import type { PriorTable } from './model.ts';
import { type CandidateSet, type WorkspaceModel, WorktreeTracker } from './worktree-tracker.ts';

/** The calls that the model is streaming or has issued, and that have not finished. */
export class PendingCalls {
  readonly #calls = new Map<CallId, Call>();

  observe(observation: Observation): void {
    switch (observation.type) {
      case 'call-streaming':
      case 'call-started':
        // The calls of a subagent are observed individually.
        if (observation.call.kind !== 'subagent') this.#calls.set(observation.id, observation.call);
        return;
      case 'call-backgrounded':
      case 'call-finished':
      case 'call-denied':
      case 'call-withdrawn':
        this.#calls.delete(observation.id);
        return;
      case 'prompt':
      case 'turn-ended':
        // A call that was interrupted while streaming never starts.
        this.#calls.clear();
    }
  }

  some(predicate: (call: Call) => boolean): boolean {
    return [...this.#calls.values()].some(predicate);
  }

  /** The checks that are about to perform a lookup, in order. */
  get checks(): Check[] {
    if (this.#calls.size === 0) return [];
    return [...this.#calls.values()]
      .flatMap((call) => (call.kind === 'shell' ? call.checks : []))
      .filter(({ isInterceptable, followsFileChange }) => isInterceptable && !followsFileChange)
      .map(({ check }) => check);
  }
}

export interface TrackerOptions {
  workspace: ModelState;
  simulatedJobs?: ModelState;
  findWorktree: InvalidationContext['findWorktree'];
}

const maxTrackedWorktrees = 32;

/** Routes each event to the tracker of its worktree. Used by both the predictor and model training. */
export class SessionTracker {
  readonly workspaceModel: WorkspaceModel;
  /** The tracker of the worktree in which the agent last worked. */
  currentTracker: WorktreeTracker | undefined;
  readonly #findGitWorktree: InvalidationContext['findWorktree'];
  readonly #trackersByWorktree = new BoundedMap<string, WorktreeTracker>(maxTrackedWorktrees);
  #launchDir: string | undefined;
  #prompt = new PromptFeatures('');
  #lastModelInputAt = 0;
  #thinkTimeMs = 0;

  constructor(options: TrackerOptions, prior: PriorTable, onExamples: WorkspaceModel['onExamples']) {
    const { workspace: modelState, simulatedJobs, findWorktree } = options;
    const durations = new DurationModel(modelState, simulatedJobs);
    const commandFrequencies = new CommandFrequencies(modelState);
    this.workspaceModel = { modelState, prior, onExamples, durations, commandFrequencies };
    this.#findGitWorktree = findWorktree;
  }

  /** Returns the new candidate set if `observation` changes the probabilities. */
  observe(observation: Observation, now: number): CandidateSet | undefined {
    if (observation.type === 'call-started') this.#thinkTimeMs = now - this.#lastModelInputAt;
    if (observation.type === 'call-finished' || observation.type === 'prompt') this.#lastModelInputAt = now;
    return this.#applyObservation(observation, now)
      ? this.currentTracker?.createCandidateSet(this.#prompt, this.#thinkTimeMs, now)
      : undefined;
  }

  /** Returns the worktree of `path`. Outside git, the launch directory serves as the worktree. */
  findWorktree(path: string): string | undefined {
    return (
      this.#findGitWorktree(path) ?? (this.#launchDir && isWithin(path, this.#launchDir) ? this.#launchDir : undefined)
    );
  }

  /** Whether `call` changes code in the current worktree. */
  changesCode(call: Call): boolean {
    return changesCode(call, this.currentTracker?.worktree, (path) => this.findWorktree(path));
  }

  #applyObservation(observation: Observation, now: number): boolean {
    switch (observation.type) {
      case 'session-started':
        this.#launchDir ??= observation.cwd;
        this.#enterWorktree(observation.cwd);
        return true;
      case 'prompt':
        this.#prompt = new PromptFeatures(observation.text);
        this.currentTracker?.activity.recordSignature('prompt');
        return true;
      case 'call-started': {
        const call = this.#enterCallWorktree(observation.call);
        this.currentTracker?.onCallStarted(call, observation.turn, this.changesCode(call), now);
        return call.kind === 'shell' && call.checks.length > 0;
      }
      case 'call-finished': {
        const call = this.#enterCallWorktree(observation.call);
        this.#recordDuration(call, observation);
        this.currentTracker?.onCallFinished(call, observation.failed, observation.result, this.changesCode(call));
        return true;
      }
      case 'reset':
        for (const tracker of this.#trackersByWorktree.values()) tracker.endEditInterval(now);
        return false;
      default:
        return false;
    }
  }

  /** Switches to the worktree that `call` checks or changes, and returns `call` without other worktrees' checks. */
  #enterCallWorktree(call: Call): Call {
    const changedPaths = getChangedPaths(call);
    const checks = call.kind === 'shell' ? call.checks : [];
    this.#enterWorktree(checks[0]?.check.cwd ?? (changedPaths === 'any' ? undefined : changedPaths[0]));
    if (call.kind !== 'shell') return call;
    const worktree = this.currentTracker?.worktree;
    return { ...call, checks: checks.filter(({ check }) => this.findWorktree(check.cwd) === worktree) };
  }

  #enterWorktree(path: string | undefined): void {
    const worktree = path && this.findWorktree(path);
    if (!worktree) return;
    this.currentTracker = this.#trackersByWorktree.get(worktree) ?? new WorktreeTracker(worktree, this.workspaceModel);
    this.#trackersByWorktree.set(worktree, this.currentTracker);
  }

  /** Skips a line that a job served even in part, because its duration is not the real duration of its checks. */
  #recordDuration(call: Call, { ms, served }: Extract<Observation, { type: 'call-finished' }>): void {
    if (call.kind !== 'shell' || !this.currentTracker || served.size > 0) return;
    this.workspaceModel.durations.recordRealRun(this.currentTracker.listCommands(call), ms);
  }
}
