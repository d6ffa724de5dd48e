import type { Engine } from '../engine/engine.ts';
import type { EngineEvent } from '../engine/events.ts';
import type { Call } from '../engine/operation.ts';
import { asString } from '../util/json.ts';
import type { TraceCallMapper } from './recorded-calls.ts';
import {
  type RecordedDurations,
  type SimulatedCall,
  type SimulatedJob,
  type SimulatedOperation,
  Simulator,
  type VirtualClock,
} from './simulator.ts';
import {
  buildTimeline,
  type JobLine,
  type TimelineStep,
  type TraceCall,
  type TracePrompt,
  type TraceSession,
} from './trace-format.ts';

/** Traces omit the model's final response, during which jobs keep running. */
const finalResponseMs = 10_000;

export interface ReplayContext {
  engine: Engine;
  clock: VirtualClock;
  calls: TraceCallMapper;
  durations: RecordedDurations;
}

export interface SimulationResult {
  /** In start order. */
  jobs: JobLine[];
  /** Every check and read that the agent waited for. */
  waits: SimulatedOperation[];
}

type TracePosition = Pick<JobLine, 'after' | 'phase'>;

/** Sends each event to the engine at its recorded time, minus the latency hidden before that event. */
export function simulateSession(
  session: TraceSession,
  { engine, clock, calls, durations }: ReplayContext,
): SimulationResult {
  const startedJobs: [SimulatedJob, TracePosition][] = [];
  const waits: SimulatedOperation[] = [];
  const queuedCalls = new Map<number, Call>();
  const openCalls = new Map<number, SimulatedCall>();
  let position: TracePosition = { after: -1, phase: 'end' };
  let clockOffsetMs = clock.now;
  const simulator = new Simulator(engine, clock, durations, (job) => startedJobs.push([job, position]));

  function startCall({ index, ms }: TimelineStep): EngineEvent[] {
    const event = session.events[index] as TraceCall;
    const call = queuedCalls.get(index) ?? calls.toEngineCall(event);
    // A queued call starts when its predecessor ends, so `position` stays at that end.
    if (!queuedCalls.delete(index)) position = { after: index, phase: 'start' };
    const { simulated, lookups } = simulator.startCall(String(index), call, ms, event.error === true);
    openCalls.set(index, simulated);
    return [{ type: 'call-started', id: simulated.id, call, turn: event.turn?.toString() }, ...lookups];
  }

  function endCall({ index, at }: TimelineStep): void {
    const simulated = openCalls.get(index) as SimulatedCall;
    openCalls.delete(index);
    simulator.waitForCall(simulated);
    clockOffsetMs = clock.now - at;
    position = { after: index, phase: 'end' };
    simulator.endCall(simulated, asString((session.events[index] as TraceCall).result));
    waits.push(...simulated.operations);
  }

  function queueCall({ index }: TimelineStep): void {
    const call = calls.toEngineCall(session.events[index] as TraceCall);
    queuedCalls.set(index, call);
    position = { after: index, phase: 'start' };
    simulator.send({ type: 'call-streaming', id: String(index), call });
  }

  function submitPrompt({ index }: TimelineStep): void {
    const turnEndEvents: EngineEvent[] = position.after < 0 ? [] : [{ type: 'turn-ended' }];
    position = { after: index, phase: 'end' };
    simulator.send(...turnEndEvents, {
      type: 'prompt',
      text: asString((session.events[index] as TracePrompt).text) ?? '',
    });
  }

  simulator.send({ type: 'session-started', cwd: calls.worktree }, ...createServerEvents(session));
  const steps = buildTimeline(session);
  let batch: EngineEvent[] = [];
  for (const [stepIndex, step] of steps.entries()) {
    if (step.phase !== 'end' && batch.length === 0) clock.advanceTo(step.at + clockOffsetMs);
    if (step.phase === 'end') endCall(step);
    else if (step.phase === 'issued') queueCall(step);
    else if (step.phase === 'prompt') submitPrompt(step);
    else {
      batch.push(...startCall(step));
      const nextStep = steps[stepIndex + 1];
      if (nextStep?.phase === 'start' && nextStep.at === step.at) continue;
      simulator.send(...batch);
      batch = [];
    }
  }
  clock.now += finalResponseMs;
  simulator.send({ type: 'reset', reason: 'session-ended' });
  return { jobs: startedJobs.map(([job, startPosition]) => toJobLine(session.id, job, startPosition)), waits };
}

function createServerEvents({ readOnly = {} }: TraceSession): EngineEvent[] {
  return Object.entries(readOnly ?? {}).map(([name, tools]) => ({
    type: 'server-changed',
    server: { name, identity: name, location: 'remote', tools: tools.map((tool) => ({ name: tool, readOnly: true })) },
  }));
}

function toJobLine(
  session: string,
  { job, servedTo, hiddenMs, wastedMs }: SimulatedJob,
  position: TracePosition,
): JobLine {
  const { operation } = job.prediction;
  return {
    session,
    ...(operation.kind === 'check'
      ? { kind: 'check', command: operation.text }
      : { kind: 'mcp', server: operation.server, tool: operation.tool, args: operation.args }),
    ...position,
    servedTo: servedTo === undefined ? null : Number(servedTo),
    hiddenMs: Math.round(hiddenMs),
    wastedMs: Math.round(wastedMs),
  };
}
