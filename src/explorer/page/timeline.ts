import type { Failure } from '../../engine/failure.ts';
import { SavingsAccumulator } from '../../stats/savings.ts';
import { type Summary, summarize } from '../../stats/summary.ts';
import type { StoredEntry, StoredEntryOfType, StoredOperation } from '../../stats/trace-format.ts';

export type ItemOutcome = 'hit' | 'join' | 'miss' | 'waste' | 'not-run' | 'pending' | 'other-call';

export interface Span {
  start: number;
  end: number;
}

/** A job, from its launch until it was served or discarded. */
export interface JobItem extends Span {
  type: 'job';
  id: string;
  outcome: ItemOutcome;
  launch: StoredEntryOfType<'launch'>;
  readyAt?: number;
  served?: StoredEntryOfType<'hit' | 'join'>;
  discard?: StoredEntryOfType<'discard'>;
}

/** A real call of the agent. */
export interface CallItem extends Span {
  type: 'call';
  id: string;
  outcome: ItemOutcome;
  call: StoredEntryOfType<'call'>;
  lookups: StoredEntryOfType<'hit' | 'join' | 'miss'>[];
}

export type TimelineItem = JobItem | CallItem;

export interface Timeline extends Span {
  summary: Summary;
  /** The spans in which the agent had the turn and no call was open. */
  thinkingSpans: Span[];
  /** Sorted by start time. */
  items: TimelineItem[];
  promptTimes: number[];
  epochs: StoredEntryOfType<'reset'>[];
  /** The cumulative wait removed, at each change of that total. */
  savings: { at: number; savedMs: number }[];
}

export function buildTimeline(entries: readonly StoredEntry[]): Timeline {
  const accumulator = new SavingsAccumulator();
  const end = entries.at(-1)?.at ?? 0;
  const jobs = new Map<number, JobItem>();
  const calls: CallItem[] = [];
  const lookupsByCall = new Map<string, CallItem['lookups']>();
  const savings: Timeline['savings'] = [];
  for (const entry of entries) {
    const { at } = entry;
    const counters = accumulator.addEntry(entry)?.counters;
    if (counters?.savedMs) savings.push({ at, savedMs: (savings.at(-1)?.savedMs ?? 0) + counters.savedMs });
    const updateJob = (change: Partial<JobItem>) =>
      Object.assign(('job' in entry && jobs.get(entry.job)) || {}, change);
    switch (entry.type) {
      case 'launch':
        jobs.set(entry.job, { type: 'job', id: `job ${entry.job}`, outcome: 'pending', start: at, end, launch: entry });
        break;
      case 'ready':
        updateJob({ readyAt: at });
        break;
      case 'discard':
        updateJob({ end: at, discard: entry, outcome: counters?.wasted ? 'waste' : 'not-run' });
        break;
      case 'hit':
      case 'join':
      case 'miss':
        if (entry.type !== 'miss') updateJob({ end: at, served: entry, outcome: entry.type });
        lookupsByCall.set(entry.call, [...(lookupsByCall.get(entry.call) ?? []), entry]);
        break;
      case 'call': {
        const lookups = lookupsByCall.get(entry.call) ?? [];
        lookupsByCall.delete(entry.call);
        const outcome = (lookups.find(({ type }) => type !== 'miss') ?? lookups[0])?.type ?? 'other-call';
        const id = `call ${calls.length}`;
        calls.push({ type: 'call', id, outcome, start: at - entry.ms, end: at, call: entry, lookups });
      }
    }
  }
  const items = [...calls, ...jobs.values()].sort((a, b) => a.start - b.start);
  const start = Math.min(entries[0]?.at ?? 0, items[0]?.start ?? end);
  return {
    start,
    end,
    summary: summarize(accumulator.rows),
    thinkingSpans: computeThinkingSpans(entries, start),
    items,
    promptTimes: entries.flatMap(({ type, at }) => (type === 'prompt' ? at : [])),
    epochs: entries.flatMap((entry) => (entry.type === 'reset' && entry.reason !== 'session-ended' ? entry : [])),
    savings,
  };
}

/** A trace has no entries for the model, so its time is the gaps between calls, except while the user has the turn. */
function computeThinkingSpans(entries: readonly StoredEntry[], start: number): Span[] {
  const interruptions = entries.flatMap((entry) => {
    if (entry.type === 'prompt' || entry.type === 'turn-ended')
      return { type: entry.type, start: entry.at, end: entry.at };
    return entry.type === 'call' && entry.kind !== 'subagent'
      ? { type: entry.type, start: entry.at - entry.ms, end: entry.at }
      : [];
  });
  const spans: Span[] = [];
  let spanStart = start;
  let isIdle = false;
  for (const interruption of interruptions.sort((a, b) => a.start - b.start)) {
    if (!isIdle && interruption.type !== 'prompt' && interruption.start > spanStart)
      spans.push({ start: spanStart, end: interruption.start });
    spanStart = Math.max(spanStart, interruption.end);
    isIdle = interruption.type === 'turn-ended';
  }
  return spans;
}

export function listItemOperations(item: TimelineItem): StoredOperation[] {
  return item.type === 'job' ? [item.launch.work] : item.call.work;
}

/** Returns the reason why a job was discarded or a call missed. */
export function findItemFailure(item: TimelineItem): Failure | undefined {
  return item.type === 'job' ? item.discard : item.lookups.find((lookup) => lookup.type === 'miss');
}

export function computeHiddenMs(item: TimelineItem): number {
  const lookups = item.type === 'call' ? item.lookups : item.served ? [item.served] : [];
  return lookups.reduce((sum, lookup) => sum + (lookup.type === 'miss' ? -lookup.waitedMs : lookup.hiddenMs), 0);
}

/** Packs `spans`, which are sorted by start time, into the fewest rows without overlap. Beyond `maxRows` they overlap. */
export function packIntoRows<S extends Span>(spans: readonly S[], maxRows: number): S[][] {
  const rows: S[][] = [];
  const getRowEnd = (row: S[]) => row.at(-1)?.end ?? 0;
  for (const span of spans) {
    const freeRow = rows.find((row) => getRowEnd(row) <= span.start + 0.02);
    if (freeRow) freeRow.push(span);
    else if (rows.length < maxRows) rows.push([span]);
    else rows.reduce((a, b) => (getRowEnd(b) < getRowEnd(a) ? b : a)).push(span);
  }
  return rows;
}
