import { type ItemOutcome, packIntoRows, type Span, type Timeline, type TimelineItem } from './timeline.ts';
import type { Scale } from './zoom.ts';

export interface Lane {
  name: string;
  top: number;
  height: number;
  rows: TimelineItem[][];
}

export const rowHeight = 28;
export const lanePadding = 5;
export const axisHeight = 44;

const maxLaneRows = 6;
/** Only one of the spans that end within this distance is drawn, which bounds the rendering time of a frame. */
const resolutionPixels = 4;

/** Returns the model lane, the non-empty item lanes, and the lane of cumulative savings. */
export function computeLanes({ items }: Timeline): Lane[] {
  const lanes: Lane[] = [];
  const addLane = (name: string, rows: TimelineItem[][], rowCount = rows.length) => {
    const previousLane = lanes.at(-1);
    const top = previousLane ? previousLane.top + previousLane.height : axisHeight;
    if (rowCount > 0) lanes.push({ name, top, height: rowCount * rowHeight + 2 * lanePadding, rows });
  };
  const calls = items.filter(({ type }) => type === 'call');
  const listJobs = (kind: string) => items.filter((item) => item.type === 'job' && item.launch.work.kind === kind);
  addLane('Model', [], 1);
  addLane('Agent calls', packIntoRows(calls, maxLaneRows));
  addLane('Check jobs', packIntoRows(listJobs('check'), maxLaneRows));
  addLane('Read jobs', packIntoRows(listJobs('read'), maxLaneRows));
  addLane('Wait removed', [], 2);
  return lanes;
}

/** Returns the items of `row` to draw. Each outcome is downsampled separately, so that a single miss stays visible. */
export function selectVisibleItems(row: readonly TimelineItem[], x: Scale): TimelineItem[] {
  const [start = 0, end = 0] = x.domain();
  const resolutionMs = x.invert(resolutionPixels) - start;
  const lastEndByOutcome = new Map<ItemOutcome, number>();
  return row.filter((span) => {
    const isTooClose =
      Math.abs(span.end - (lastEndByOutcome.get(span.outcome) ?? Number.NEGATIVE_INFINITY)) < resolutionMs;
    if (span.end < start || span.start > end || isTooClose) return false;
    lastEndByOutcome.set(span.outcome, span.end);
    return true;
  });
}

/** Returns the visible spans, and merges adjacent spans that are below the resolution. */
export function mergeSpans(spans: readonly Span[], x: Scale): (Span & { isMerged: boolean })[] {
  const [start = 0, end = 0] = x.domain();
  const resolutionMs = x.invert(resolutionPixels) - start;
  const mergedSpans: (Span & { isMerged: boolean })[] = [];
  for (const span of spans) {
    if (span.end < start || span.start > end) continue;
    const previousSpan = mergedSpans.at(-1);
    const shouldMerge =
      previousSpan &&
      span.end - previousSpan.end < 2 * resolutionMs &&
      (previousSpan.isMerged || previousSpan.end - previousSpan.start < 2 * resolutionMs);
    if (shouldMerge) Object.assign(previousSpan, { end: span.end, isMerged: true });
    else mergedSpans.push({ ...span, isMerged: false });
  }
  return mergedSpans;
}

/** Returns the visible `events` that are at least `minGap` pixels apart. */
export function selectSpacedEvents<T>(
  events: readonly T[],
  getTime: (event: T) => number,
  x: Scale,
  minGap: number,
): T[] {
  const [, width = 0] = x.range();
  let minPixel = 0;
  return events.filter((event) => {
    const pixel = x(getTime(event));
    if (pixel < minPixel || pixel > width) return false;
    minPixel = pixel + minGap;
    return true;
  });
}
