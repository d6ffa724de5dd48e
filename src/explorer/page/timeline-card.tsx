import { useMemo } from 'preact/hooks';
import { Card } from './components.tsx';
import { axisHeight, computeLanes } from './lanes.ts';
import { Plot } from './plot.tsx';
import { Legend } from './shapes.tsx';
import type { Timeline, TimelineItem } from './timeline.ts';
import type { Zoom } from './zoom.ts';

interface TimelineCardProps {
  timeline: Timeline;
  zoom: Zoom;
  selected: TimelineItem | undefined;
  onSelect(item: TimelineItem | undefined): void;
}

export function TimelineCard({ timeline, zoom, selected, onSelect }: TimelineCardProps) {
  const lanes = useMemo(() => computeLanes(timeline), [timeline]);
  const { items } = timeline;
  const scaleView = (factor: number) => zoom.scaleBy(factor, selected?.start);
  const moveSelection = (direction: number) => {
    const nextItem = selected
      ? items[items.indexOf(selected) + direction]
      : items.find(({ start }) => start >= zoom.view.start);
    if (nextItem) onSelect(nextItem);
  };

  function onKeyDown(event: KeyboardEvent): void {
    const onArrowKey = (direction: number) => (event.shiftKey ? zoom.panBy(direction / 4) : moveSelection(direction));
    const actions: Record<string, () => void> = {
      ArrowLeft: () => onArrowKey(-1),
      ArrowRight: () => onArrowKey(1),
      Home: () => onSelect(items[0]),
      End: () => onSelect(items.at(-1)),
      Escape: () => onSelect(undefined),
      '+': () => scaleView(2),
      '=': () => scaleView(2),
      '-': () => scaleView(0.5),
      '0': zoom.fit,
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function onClick({ target }: MouseEvent): void {
    const id = (target as Element).closest<SVGElement>('[data-id]')?.dataset.id;
    onSelect(items.find((item) => item.id === id));
    zoom.ref.current?.focus({ preventScroll: true });
  }

  const toolbar = (
    <>
      <Legend keys={['hit', 'join', 'miss', 'waste', 'saved-bar', 'epoch']} />
      <fieldset class="buttons" aria-label="Zoom">
        <button type="button" aria-label="Zoom out" disabled={!zoom.isZoomed} onClick={() => scaleView(0.5)}>
          −
        </button>
        <button type="button" aria-label="Zoom in" onClick={() => scaleView(2)}>
          +
        </button>
        <button type="button" disabled={!zoom.isZoomed} onClick={zoom.fit}>
          Fit
        </button>
      </fieldset>
    </>
  );
  return (
    <Card title="Timeline" toolbar={toolbar}>
      <div class="timeline">
        <ul class="lanes" style={{ paddingTop: `${axisHeight}px` }}>
          {lanes.map(({ name, height }) => (
            <li key={name} style={{ height: `${height}px` }}>
              {name}
            </li>
          ))}
        </ul>
        <div
          class="plot"
          ref={zoom.ref}
          role="application"
          aria-label="Timeline. The arrow keys select, plus and minus zoom."
          // biome-ignore lint/a11y/noNoninteractiveTabindex: the timeline handles keyboard input
          tabIndex={0}
          onKeyDown={onKeyDown}
          onClick={onClick}
        >
          {zoom.width > 0 && (
            <Plot timeline={timeline} lanes={lanes} x={zoom.x} width={zoom.width} selected={selected} />
          )}
        </div>
      </div>
    </Card>
  );
}
