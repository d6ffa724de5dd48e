// Draws stretches of recorded sessions, with the history that precedes each.
import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { readTraceFile } from '../../src/replay/json-lines.ts';
import type { TraceCall, TraceSession } from '../../src/replay/trace-format.ts';
import { type CheckForm, parseLineForm, type Segment } from './line-form.ts';
import { createRandom } from './random.ts';

const maxAttempts = 100_000;
const minCheckCalls = 2;
/** The share of the length limit that a stretch must fill. */
const minLengthShare = 2 / 3;
/** The least recorded duration of the last call. The projects have no counterpart of quicker checks. */
const minRecordedMs = 3000;
/** The history is the latest events before the stretch, from its own session and earlier ones. */
const maxHistoryEvents = 3000;

/** A recorded event, reduced to its form. `thinkMs` is the time since the previous result. */
export type EventForm = { thinkMs: number } & (
  | { type: 'prompt' }
  | { type: 'edit'; path?: string }
  | { type: 'line'; segments: Segment[]; failed: boolean }
);

export interface Stretch {
  /** The trace file, the session's line number in it, and the range of event indices. */
  origin: string;
  events: EventForm[];
  /** Sessions, oldest first. No event is also in `events`. */
  history: EventForm[][];
}

export interface DrawOptions {
  traceDirectory: string;
  seed: string;
  /** The limit for think times plus the nominal durations of checks. */
  maxSeconds: number;
}

const traceFiles = new Map<string, Promise<TraceSession[]>>();
const sessionForms = new WeakMap<TraceSession, EventForm[]>();

/**
 * Picks a file, then a shell call from the later half of its sessions, until that call holds a check and ends an
 * eligible stretch. Nothing here depends on whether a check can be predicted or intercepted.
 */
export async function drawStretch({ traceDirectory, seed, maxSeconds }: DrawOptions): Promise<Stretch> {
  if (!existsSync(traceDirectory)) throw new Error(`${traceDirectory} does not exist. Set --traces.`);
  const names = readdirSync(traceDirectory).filter((name) => /\.jsonl(\.gz)?$/.test(name));
  if (names.length === 0) throw new Error(`${traceDirectory} contains no .jsonl or .jsonl.gz file.`);
  const random = createRandom(seed);
  const files = await Promise.all(
    names.sort().map(async (name) => {
      const path = join(traceDirectory, name);
      const sessions = await traceFiles.getOrInsertComputed(path, () => Array.fromAsync(readTraceFile(path)));
      return { name, sessions, shellCalls: listShellCalls(sessions) };
    }),
  );
  for (let attempt = 0; attempt < maxAttempts; attempt++) {
    const { name, sessions, shellCalls } = random.pick(files);
    if (shellCalls.length === 0) continue;
    const { sessionIndex, endIndex } = random.pick(shellCalls);
    const events = getEventForms(sessions[sessionIndex] as TraceSession);
    const startIndex = findStartIndex(events, endIndex, maxSeconds * 1000);
    if (startIndex === undefined) continue;
    return {
      origin: `${basename(traceDirectory)}/${name}:${sessionIndex + 1}:${startIndex}-${endIndex}`,
      events: events.slice(startIndex, endIndex + 1).map((event, index) => (index ? event : { ...event, thinkMs: 0 })),
      history: collectHistory(sessions.slice(0, sessionIndex), events.slice(0, startIndex)),
    };
  }
  throw new Error(`${traceDirectory} has no stretch with ${minCheckCalls} check calls within ${maxSeconds} s.`);
}

/** A synthetic best case: three rounds of an edit and the whole test suite, by a user who has always done that. */
export function createEditLoop(): Stretch {
  const round: EventForm[] = [
    { type: 'edit', path: 'src/index.js', thinkMs: 2000 },
    // The median time from an edit to the check after it in the traces.
    { type: 'line', segments: parseLineForm('npm test 2>&1 | tail -20'), failed: false, thinkMs: 4500 },
  ];
  const events = [...round, ...round, ...round];
  return { origin: 'edit loop', events, history: Array(5).fill(events) };
}

export function listChecks(event: EventForm | undefined): CheckForm[] {
  return event?.type === 'line' ? event.segments.filter((segment) => segment.type === 'check') : [];
}

function listShellCalls(sessions: readonly TraceSession[]) {
  return sessions.flatMap(({ timed, events }, sessionIndex) =>
    timed && sessionIndex >= Math.floor(sessions.length / 2)
      ? events.flatMap((event, endIndex) =>
          'kind' in event && event.kind === 'shell' && (event.ms ?? 0) >= minRecordedMs
            ? { sessionIndex, endIndex }
            : [],
        )
      : [],
  );
}

/** Returns the earliest edit within the limit and after the last prompt. Without an edit, checks only hit caches. */
function findStartIndex(events: readonly EventForm[], endIndex: number, maxMs: number): number | undefined {
  if (listChecks(events[endIndex]).length === 0) return undefined;
  let startIndex: number | undefined;
  let [totalMs, checkCallCount] = [0, 0];
  for (let index = endIndex; index >= 0; index--) {
    const event = events[index] as EventForm;
    const checks = listChecks(event);
    for (const { kind, scope } of checks) totalMs += kind === 'format-check' ? 500 : scope === 'project' ? 5000 : 3000;
    if (event.type === 'prompt' || totalMs > maxMs) break;
    if (checks.length > 0) checkCallCount++;
    const isEdit = event.type === 'edit' || event.segments.some(({ type }) => type === 'edit');
    if (isEdit && checkCallCount >= minCheckCalls && totalMs >= maxMs * minLengthShare) startIndex = index;
    totalMs += event.thinkMs;
  }
  return startIndex;
}

function collectHistory(earlierSessions: readonly TraceSession[], prefix: EventForm[]): EventForm[][] {
  const history = [prefix.slice(-maxHistoryEvents)];
  for (const session of earlierSessions.toReversed()) {
    const remainingCount = maxHistoryEvents - history.flat().length;
    if (remainingCount <= 0) break;
    history.unshift(getEventForms(session).slice(-remainingCount));
  }
  return history;
}

/** Calls other than checks are replaced by instant ones, so their recorded duration counts as think time. */
function getEventForms(session: TraceSession): EventForm[] {
  return sessionForms.getOrInsertComputed(session, () => {
    let previousEndMs = 0;
    return session.events.map((event): EventForm => {
      const atMs = event.at ?? previousEndMs;
      const endMs = Math.max(previousEndMs, atMs + (event.type === 'call' ? (event.ms ?? 0) : 0));
      const form: EventForm = event.type === 'prompt' ? { type: 'prompt', thinkMs: 0 } : parseCall(event);
      form.thinkMs = Math.max(0, (listChecks(form).length > 0 ? atMs : endMs) - previousEndMs);
      previousEndMs = endMs;
      return form;
    });
  });
}

function parseCall({ kind, tool, args, ms, error = false }: TraceCall): EventForm {
  const createLine = (segments: Segment[]) => ({ type: 'line', segments, failed: error, thinkMs: 0 }) as const;
  if (kind === 'edit') return { type: 'edit', path: [args.paths].flat()[0]?.toString(), thinkMs: 0 };
  if (/^(Task|Agent|spawn_agent)$/.test(tool) && !/^(Explore|Plan)$/.test(String(args.subagent_type))) {
    return { type: 'edit', thinkMs: 0 };
  }
  if (kind !== 'shell') return createLine([{ type: 'read', operator: ';' }]);
  // A call without a duration was denied or ran in the background.
  return createLine(ms === null ? [{ type: 'other', operator: ';' }] : parseLineForm(String(args.command ?? '')));
}
