import { formatMs } from '../../util/format.ts';
import { formatItemName, outcomeLabels } from './labels.ts';
import { computeHiddenMs, type ItemOutcome, type Span, type TimelineItem } from './timeline.ts';
import type { Scale } from './zoom.ts';

const barHeight = 20;
const characterWidth = 6.7;
export const iconWidth = 16;

const circlePath = 'M-6.5 0a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0';

/** Each outcome has a distinct shape, so that no information depends on colour alone. */
const outcomeShapes: Record<ItemOutcome, [body: string, glyph: string]> = {
  hit: [circlePath, 'M-3 0l2.2 2.4L3-2.2'],
  join: ['M0-8L8 0 0 8-8 0z', 'M-1.2-2.8L1.8 0-1.2 2.8'],
  miss: ['M-6-6H6V6H-6z', 'M-2.5-2.5l5 5m0-5l-5 5'],
  waste: [circlePath, 'M-4 4l8-8'],
  'not-run': [circlePath, 'M-3 0h6'],
  pending: [circlePath, 'M0-3.2V0l2.2 1.6'],
  'other-call': ['M-5-3H5V3H-5z', ''],
};

export function OutcomeIcon({ outcome, x = 0, y = 0 }: { outcome: ItemOutcome; x?: number; y?: number }) {
  const [body, glyph] = outcomeShapes[outcome];
  return (
    <g class={`icon ${outcome}`} transform={`translate(${x} ${y})`}>
      <path d={body} />
      <path class="glyph" d={glyph} />
    </g>
  );
}

export function OutcomeLabel({ outcome }: { outcome: ItemOutcome }) {
  return (
    <span class="outcome">
      <svg width="18" height="18" viewBox="-9 -9 18 18" aria-hidden="true">
        <OutcomeIcon outcome={outcome} />
      </svg>
      {outcomeLabels[outcome]}
    </span>
  );
}

const swatchLabels = { 'saved-bar': 'Wait removed', waste: 'Wasted', epoch: 'Edit or write' };

export function Legend({ keys }: { keys: readonly ('hit' | 'join' | 'miss' | keyof typeof swatchLabels)[] }) {
  return (
    <ul class="legend">
      {keys.map((key) => (
        <li key={key}>
          {key === 'hit' || key === 'join' || key === 'miss' ? (
            <OutcomeLabel outcome={key} />
          ) : (
            <span class="outcome">
              <i class={`swatch ${key}`} />
              {swatchLabels[key]}
            </span>
          )}
        </li>
      ))}
    </ul>
  );
}

/** Returns the rectangle of a span, centred on y = 0 and clipped just outside the viewport. */
export function computeBox({ start, end }: Span, x: Scale) {
  const [, width = 0] = x.range();
  const left = Math.max(-8, x(start));
  const right = Math.min(width + 8, x(end));
  return { x: left, y: -barHeight / 2, width: Math.max(2, right - left), height: barHeight, rx: 4 };
}

export function BarLabel({ box, text }: { box: { x: number; width: number }; text: string }) {
  const left = Math.max(0, box.x) + 9;
  const maxLength = Math.floor((box.x + box.width - left - 8) / characterWidth);
  if (maxLength < Math.min(7, text.length)) return null;
  return (
    <text x={left} dy="0.35em">
      {text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text}
    </text>
  );
}

interface BarProps {
  item: TimelineItem;
  x: Scale;
  /** The start time of the next item in the row, which limits the width of the trailing label. */
  nextStart: number;
  isSelected: boolean;
}

/** A call or a job. A job's bar spans its run and is solid for the hidden part. A line continues to the lookup. */
export function Bar({ item, x, nextStart, isSelected }: BarProps) {
  const { outcome, start, end } = item;
  const job = item.type === 'job' ? item : undefined;
  const runEnd = job?.readyAt ?? end;
  const box = computeBox({ start, end: runEnd }, x);
  const fullBox = computeBox(item, x);
  const hiddenBox = job?.served && computeBox({ start, end: Math.min(runEnd, end - job.served.waitedMs) }, x);
  const availableWidth = x(nextStart) - x(end);
  const savingsText = job?.served ? formatMs(computeHiddenMs(job)) : '';
  return (
    <g class={`bar ${item.type} ${outcome}`} data-id={item.id}>
      <title>{`${outcomeLabels[outcome]}: ${formatItemName(item)}`}</title>
      <rect
        class={isSelected ? 'outline selected' : 'outline'}
        x={fullBox.x - 3}
        y={-13}
        width={fullBox.width + 6}
        height={26}
        rx={6}
      />
      {box.width < fullBox.width && <line x1={box.x + box.width} x2={fullBox.x + fullBox.width} />}
      <rect class="body" {...box} />
      {hiddenBox && <rect class="saved-bar" {...hiddenBox} />}
      <BarLabel box={hiddenBox ?? box} text={formatItemName(item)} />
      {savingsText && availableWidth > savingsText.length * characterWidth + 1.5 * iconWidth && (
        <text class="saved" x={x(end) + 12} dy="0.35em">
          {savingsText}
        </text>
      )}
    </g>
  );
}
