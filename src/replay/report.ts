import type { Operation } from '../engine/operation.ts';
import { formatRedactedCommand } from '../stats/redaction.ts';
import type { SimulationResult } from './simulate-session.ts';

/** The sums over replayed sessions. */
export class ReplayTotals {
  sessions = 0;
  checks = { calls: 0, served: 0, started: 0, waitMs: 0, hiddenMs: 0, wastedMs: 0 };
  reads = { calls: 0, served: 0, started: 0, waitMs: 0, hiddenMs: 0, wastedMs: 0 };

  add({ jobs, waits }: SimulationResult): void {
    this.sessions++;
    for (const { operation, ms, hiddenMs, served } of waits) {
      const total = operation.kind === 'check' ? this.checks : this.reads;
      total.calls++;
      total.served += Number(served);
      total.waitMs += Math.round(ms);
      total.hiddenMs += Math.round(hiddenMs);
    }
    for (const { kind, wastedMs } of jobs) {
      const total = kind === 'check' ? this.checks : this.reads;
      total.started++;
      total.wastedMs += wastedMs;
    }
  }
}

const maxListedCommands = 5;

export interface CommandMetrics {
  /** A redacted check command, or a server and tool name. */
  command: string;
  calls: number;
  waitMs: number;
  hiddenMs: number;
}

/** The latency that would have been hidden on this machine. */
export interface LocalSavings {
  nowMs: number;
  /** With every check that `speculate allow` offers. Set for the user's history on a machine without isolation. */
  afterAllowMs?: number;
}

export interface ReplayMetrics extends Omit<ReplayTotals, 'add'> {
  hiddenHere: LocalSavings;
}

export interface ProjectMetrics extends ReplayMetrics {
  workspace: string;
  /** The commands with the longest total wait. */
  commands: CommandMetrics[];
}

/** `projects` is sorted by descending wait time. */
export type ReplayReport = ReplayMetrics & { projects: ProjectMetrics[] };

class MetricsAccumulator {
  readonly totals = new ReplayTotals();
  readonly hiddenHere: LocalSavings = { nowMs: 0 };

  add(result: SimulationResult, { nowMs, afterAllowMs }: LocalSavings): void {
    this.totals.add(result);
    this.hiddenHere.nowMs += nowMs;
    if (afterAllowMs !== undefined) this.hiddenHere.afterAllowMs = (this.hiddenHere.afterAllowMs ?? 0) + afterAllowMs;
  }

  getMetrics(): ReplayMetrics {
    return { ...this.totals, hiddenHere: this.hiddenHere };
  }
}

/** Sums replayed sessions, overall and by project. */
export class ReportBuilder {
  readonly #overall = new MetricsAccumulator();
  readonly #projects = new Map<string, { accumulator: MetricsAccumulator; commands: Map<string, CommandMetrics> }>();

  add(workspace: string, result: SimulationResult, localSavings: LocalSavings): void {
    const project = this.#projects.get(workspace) ?? {
      accumulator: new MetricsAccumulator(),
      commands: new Map<string, CommandMetrics>(),
    };
    this.#projects.set(workspace, project);
    for (const accumulator of [this.#overall, project.accumulator]) accumulator.add(result, localSavings);
    for (const { operation, ms, hiddenMs } of result.waits) {
      const command = formatOperationName(operation);
      const metrics = project.commands.getOrInsertComputed(command, () => ({
        command,
        calls: 0,
        waitMs: 0,
        hiddenMs: 0,
      }));
      metrics.calls++;
      metrics.waitMs += Math.round(ms);
      metrics.hiddenMs += Math.round(hiddenMs);
    }
  }

  build(): ReplayReport {
    const projects = [...this.#projects].map(([workspace, { accumulator, commands }]) => ({
      workspace,
      ...accumulator.getMetrics(),
      commands: [...commands.values()].sort((a, b) => b.waitMs - a.waitMs).slice(0, maxListedCommands),
    }));
    return { ...this.#overall.getMetrics(), projects: projects.sort((a, b) => getTotalWaitMs(b) - getTotalWaitMs(a)) };
  }
}

export function getTotalWaitMs({ checks, reads }: ReplayMetrics): number {
  return checks.waitMs + reads.waitMs;
}

function formatOperationName(operation: Operation): string {
  return operation.kind === 'check' ? formatRedactedCommand(operation) : `${operation.server}: ${operation.tool}`;
}
