import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Summary } from '../../stats/summary.ts';
import { formatCount, formatMs, formatPercent } from '../../util/format.ts';

interface CardProps {
  title: string;
  toolbar?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, toolbar, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {toolbar}
      </header>
      {children}
    </section>
  );
}

export function EmptyState({ title, children }: Omit<CardProps, 'toolbar'>) {
  return (
    <section class="empty">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function ErrorList({ errors }: { errors: readonly string[] }) {
  if (errors.length === 0) return null;
  return (
    <div class="errors" role="alert">
      {errors.map((error) => (
        <p key={error}>
          <InlineMarkdown text={error} />
        </p>
      ))}
    </div>
  );
}

/** Renders `text`, with each span between backticks as code. */
export function InlineMarkdown({ text }: { text: string }) {
  return <>{text.split('`').map((part, index) => (index % 2 ? <code key={part}>{part}</code> : part))}</>;
}

interface SegmentedControlProps<Value extends string> {
  label: string;
  options: Record<Value, string>;
  value: Value;
  onChange(value: NoInfer<Value>): void;
}

export function SegmentedControl<Value extends string>({
  label,
  options,
  value,
  onChange,
}: SegmentedControlProps<Value>) {
  return (
    <fieldset class="buttons" aria-label={label}>
      {(Object.keys(options) as Value[]).map((option) => (
        <button type="button" key={option} aria-pressed={option === value} onClick={() => onChange(option)}>
          {options[option]}
        </button>
      ))}
    </fieldset>
  );
}

export function SummaryTiles({ summary }: { summary: Summary }) {
  const {
    savedMs,
    overheadMs,
    hits,
    joins,
    misses,
    hitRate,
    noGuess: noPredictionCount,
    wrongGuess: wrongPredictionCount,
    wasted,
    launched,
  } = summary;
  const cpuNotes = summary.wastedCpuMs > 0 ? [`${formatMs(summary.wastedCpuMs)} of CPU`] : [];
  const tiles = [
    ['Wait removed', formatMs(savedMs), `net of ${formatMs(overheadMs)} overhead`],
    ['Calls served', formatPercent(hitRate), formatCount(hits, 'hit'), formatCount(joins, 'join')],
    ['Missed', `${misses}`, `${noPredictionCount} not predicted`, `${wrongPredictionCount} mispredicted`],
    ['Wasted work', formatMs(summary.wastedMs), `${wasted} of ${formatCount(launched, 'job')}`, ...cpuNotes],
  ];
  return (
    <dl class="totals">
      {tiles.map(([name, value, ...notes], index) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd class={index === 0 && savedMs > 0 ? 'value saved' : 'value'}>{value}</dd>
          <dd class="muted">
            {notes.map((note) => (
              <span key={note}>{note}</span>
            ))}
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** The fill pattern that distinguishes wasted work without colour. */
export function HatchPattern() {
  return (
    <pattern id="hatching" width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">
      <rect width="5" height="5" />
      <path d="M1 0v5" />
    </pattern>
  );
}

/** Returns a ref, and the current width of the ref's element. */
export function useWidth() {
  const ref = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (ref.current) observer.observe(ref.current);
    // The observer first reports in the next frame.
    setWidth(ref.current?.getBoundingClientRect().width ?? 0);
    return () => observer.disconnect();
  }, []);
  return [ref, width] as const;
}
