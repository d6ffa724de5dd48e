import type { TraceEntry } from '../engine/decisions.ts';
import { Engine, type EngineOptions } from '../engine/engine.ts';
import { type Capabilities, capabilitiesByMode } from '../engine/job.ts';
import type { Check, Operation } from '../engine/operation.ts';
import type { Predictor } from '../engine/predictor.ts';
import type { Settings } from '../engine/settings.ts';
import { ModelState } from '../predict/model-state.ts';
import { createPredictors, type PredictorOptions } from '../predict/predictors.ts';
import { TraceCallMapper } from './recorded-calls.ts';
import { type SimulationResult, simulateSession } from './simulate-session.ts';
import { RecordedDurations, VirtualClock } from './simulator.ts';
import type { TraceSession } from './trace-format.ts';

export interface ReplayOptions {
  settings: Settings;
  /** Defaults to Speculate's predictors. */
  policy?(options: PredictorOptions): Predictor[];
  /** Provide persistent model state. By default the state starts empty and stays in memory. */
  getWorkspaceState?(workspace: string): ModelState;
  getServerState?(identity: string): ModelState;
  /** Called only for sessions that have a `cwd`. */
  listProjectChecks?(cwd: string): Check[];
  /** By default, every operation is permitted and every check is isolated. */
  getCapabilities?(operation: Operation, workspace: string): ReturnType<EngineOptions['getCapabilities']>;
  useLowEffort?: PredictorOptions['useLowEffort'];
  /** Receives the engine's trace entries, whose `at` is relative to the start of the session. */
  record?(entry: TraceEntry): void;
}

interface WorkspaceReplayState {
  modelState: ModelState;
  simulatedJobs: ModelState;
  durations: RecordedDurations;
  roots: Set<string>;
}

/** Runs the live engine and predictors on recorded sessions. The model state carries over between sessions. */
export class Replay {
  readonly #options: ReplayOptions;
  readonly #workspaces = new Map<string, WorkspaceReplayState>();
  readonly #serverStates = new Map<string, ModelState>();
  readonly #sharedReadState = new ModelState();

  constructor(options: ReplayOptions) {
    this.#options = options;
  }

  simulate(session: TraceSession): SimulationResult {
    const { policy = createPredictors, listProjectChecks, record = () => {} } = this.#options;
    const settings = session.readOnly ? removeLatencyFloor(this.#options.settings) : this.#options.settings;
    const { modelState, simulatedJobs, durations, roots } = this.#getWorkspace(session.workspace);
    const calls = new TraceCallMapper(session, roots);
    const clock = new VirtualClock();
    const predictors = policy({
      settings,
      workspace: modelState,
      // A file of MCP traces is one user's history, although each task has a different workspace name.
      readWorkspace: session.cwd || this.#options.getWorkspaceState ? modelState : this.#sharedReadState,
      getServerModelState: (identity) => this.#getServerState(identity),
      listProjectChecks: (cwd) => (session.cwd && listProjectChecks?.(cwd)) || [],
      useLowEffort: this.#options.useLowEffort ?? (() => false),
      findWorktree: (path) => calls.findWorktree(path),
      simulatedJobs: this.#options.getWorkspaceState && simulatedJobs,
    });
    const engine = new Engine({
      clock: () => clock.now,
      settings,
      predictors,
      getCapabilities: (operation) =>
        this.#options.getCapabilities?.(operation, session.workspace) ?? getDefaultCapabilities(operation),
      // Worktree boundaries are only inferred, so any edit invalidates every job.
      findWorktree: () => calls.worktree,
      record,
    });
    return simulateSession(session, { engine, clock, calls, durations });
  }

  #getWorkspace(name: string): WorkspaceReplayState {
    const workspace = this.#workspaces.get(name) ?? {
      modelState: this.#options.getWorkspaceState?.(name) ?? new ModelState(),
      simulatedJobs: new ModelState(),
      durations: new RecordedDurations(),
      roots: new Set<string>(),
    };
    this.#workspaces.set(name, workspace);
    return workspace;
  }

  #getServerState(identity: string): ModelState {
    return this.#serverStates.getOrInsertComputed(
      identity,
      () => this.#options.getServerState?.(identity) ?? new ModelState(),
    );
  }
}

/** Returns the overlay back end's capabilities for a check, and those of a live prefetch for a read. */
export function getDefaultCapabilities({ kind }: Operation): Capabilities {
  return kind === 'check' ? capabilitiesByMode.tracked : capabilitiesByMode.untracked;
}

/** Recorded servers were often local substitutes for hosted servers, so their latency is not representative. */
function removeLatencyFloor(settings: Settings): Settings {
  return { ...settings, reads: { ...settings.reads, minLatencyMs: 0 } };
}
