import type { JsonObject } from '../engine/operation.ts';

/** One recorded agent session: a line of a trace file, or a converted transcript. */
export interface TraceSession {
  id: string;
  /** The `name` of an `AgentProfile`, or any other label. */
  agent: string;
  /** Set by `applyAgentProfiles`. */
  queuesCalls?: boolean;
  workspace: string;
  /** The agent's initial working directory. Defaults to that of the first shell call. */
  cwd?: string;
  /** The wall-clock time at which `at` is zero, if known. */
  startedAt?: number;
  /** Whether `at` and `ms` were measured. */
  timed: boolean;
  /** The read-only tools of each server. If absent, every MCP call counts as a write. */
  readOnly?: Readonly<Record<string, readonly string[]>>;
  events: readonly TraceEvent[];
}

export type TraceEvent = TracePrompt | TraceCall;

export interface TracePrompt {
  type: 'prompt';
  at: number | null;
  text?: string | null;
}

export interface TraceCall {
  type: 'call';
  /** Milliseconds from the start of the session to when the model finished issuing the call. */
  at: number | null;
  /** Null for a denied or background call. */
  ms: number | null;
  /** Shared by the calls of one model response. */
  turn?: number | string | null;
  kind: 'shell' | 'edit' | 'read' | 'search' | 'mcp' | 'web' | 'other';
  tool: string;
  server?: string;
  /** `command` and `cwd` for a shell call, `paths` for an edit, `file_path` for a read, `subagent_type` for a subagent. */
  args: JsonObject;
  error?: boolean;
  result?: string | null;
  /** The effect of a call of kind `other`. Set by `applyAgentProfiles`. */
  effect?: 'subagent' | 'read-only-subagent' | 'unknown';
}

/** The client-specific properties that a replay needs. */
export interface AgentProfile {
  name: string;
  /** Whether the client runs the shell and edit calls of one turn sequentially. */
  queuesCalls: boolean;
  getEffect(tool: string, args: JsonObject): TraceCall['effect'];
}

/** Tools are looked up in every profile, because a trace may name a model in `agent`. */
export function applyAgentProfiles(session: TraceSession, profiles: readonly AgentProfile[]): TraceSession {
  const events = session.events.map((event) => {
    if (event.type !== 'call' || event.kind !== 'other') return event;
    const effect = profiles.map((profile) => profile.getEffect(event.tool, event.args ?? {})).find(Boolean);
    return effect ? { ...event, effect } : event;
  });
  return { ...session, events, queuesCalls: profiles.find(({ name }) => name === session.agent)?.queuesCalls };
}

/** A line of the decisions file: one job that was started. */
export type JobLine = {
  session: string;
  /** The index of the last event observed before the job started, or -1. */
  after: number;
  phase: 'start' | 'end';
  /** The index of the call that the job served. */
  servedTo: number | null;
  hiddenMs: number;
  wastedMs: number;
} & ({ kind: 'check'; command: string } | { kind: 'mcp'; server: string; tool: string; args: JsonObject });

/** The durations that are assumed for an untimed session. */
export const untimedDefaults = { callMs: 1000, thinkMs: 4000 };

/** A point in the recording. Only a call that is queued behind another call has an `issued` step. */
export interface TimelineStep {
  at: number;
  index: number;
  phase: 'prompt' | 'issued' | 'start' | 'end';
  /** The call's duration. */
  ms: number;
}

/** Converts the events of `session` to steps in time order. */
export function buildTimeline(session: TraceSession): TimelineStep[] {
  const steps: TimelineStep[] = [];
  const issueTimes = session.timed ? session.events.map(({ at }) => at ?? 0) : estimateIssueTimes(session);
  let queueEndsAt = 0;
  for (const [index, event] of session.events.entries()) {
    const at = issueTimes[index] ?? 0;
    if (event.type === 'prompt') {
      steps.push({ at, index, phase: 'prompt', ms: 0 });
      queueEndsAt = 0;
      continue;
    }
    const ms = session.timed ? Math.max(0, event.ms ?? 0) : untimedDefaults.callMs;
    const isQueued = session.queuesCalls && (event.kind === 'shell' || event.kind === 'edit');
    const startsAt = isQueued ? Math.max(at, queueEndsAt) : at;
    if (isQueued) queueEndsAt = startsAt + ms;
    if (startsAt > at) steps.push({ at, index, phase: 'issued', ms });
    steps.push({ at: startsAt, index, phase: 'start', ms }, { at: startsAt + ms, index, phase: 'end', ms });
  }
  return steps.sort((a, b) => a.at - b.at);
}

/** The calls of one turn are issued together, after the model's think time. */
function estimateIssueTimes({ events }: TraceSession): number[] {
  let at = 0;
  let previousCall: TraceCall | undefined;
  return events.map((event) => {
    const call = event.type === 'call' ? event : undefined;
    const isSameTurn = call?.turn != null && call.turn === previousCall?.turn;
    if (!isSameTurn)
      at += (previousCall ? untimedDefaults.callMs : 0) + (call || previousCall ? untimedDefaults.thinkMs : 0);
    previousCall = call;
    return at;
  });
}
