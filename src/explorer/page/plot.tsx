import { scaleLinear, scaleUtc } from 'd3-scale';
import { formatFailure } from '../../engine/failure.ts';
import { formatMs } from '../../util/format.ts';
import { HatchPattern } from './components.tsx';
import { formatElapsedTime } from './labels.ts';
import {
  axisHeight,
  type Lane,
  lanePadding,
  mergeSpans,
  rowHeight,
  selectSpacedEvents,
  selectVisibleItems,
} from './lanes.ts';
import { Bar, BarLabel, computeBox, iconWidth, OutcomeIcon } from './shapes.tsx';
import type { Timeline, TimelineItem } from './timeline.ts';
import type { Scale } from './zoom.ts';

interface PlotProps {
  timeline: Timeline;
  x: Scale;
  width: number;
}

const maxEpochLines = 40;

export function Plot({ lanes, selected, ...props }: PlotProps & { lanes: Lane[]; selected: TimelineItem | undefined }) {
  const { timeline, x, width } = props;
  const savingsLane = lanes.at(-1) as Lane;
  const height = savingsLane.top + savingsLane.height;
  const getRowTransform = (top: number, row: number) => `translate(0 ${top + lanePadding + (row + 0.5) * rowHeight})`;
  return (
    <svg width={width} height={height} aria-hidden="true">
      <HatchPattern />
      <Axis {...props} height={height} />
      {lanes.map(({ top }) => (
        <line key={top} class="separator" x2={width} y1={top + 0.5} y2={top + 0.5} />
      ))}
      <EventMarkers {...props} height={height} />
      <g class="thinking" transform={getRowTransform(axisHeight, 0)}>
        {mergeSpans(timeline.thinkingSpans, x).map((span) => (
          <g key={span.start}>
            <rect {...computeBox(span, x)} />
            {!span.isMerged && <BarLabel box={computeBox(span, x)} text={formatMs(span.end - span.start)} />}
          </g>
        ))}
      </g>
      {lanes.flatMap(({ top, rows }) =>
        rows.map((row, index) => (
          <g key={getRowTransform(top, index)} transform={getRowTransform(top, index)}>
            <ItemRow items={row} x={x} selected={selected} />
          </g>
        )),
      )}
      <SavingsChart {...props} lane={savingsLane} />
    </svg>
  );
}

function ItemRow({ items, x, selected }: { items: TimelineItem[]; x: Scale; selected: TimelineItem | undefined }) {
  const visibleItems = selectVisibleItems(items, x);
  if (selected && items.includes(selected) && !visibleItems.includes(selected)) visibleItems.push(selected);
  visibleItems.sort((a, b) => a.start - b.start);
  const iconItems = visibleItems.filter(({ outcome }) => outcome !== 'other-call');
  const isAdjacent = (item: TimelineItem, neighbor?: TimelineItem) =>
    neighbor && Math.abs(x(neighbor.end) - x(item.end)) < iconWidth * 0.6;
  return (
    <>
      {visibleItems.map((item, index) => (
        <Bar
          key={item.id}
          item={item}
          x={x}
          nextStart={visibleItems[index + 1]?.start ?? x.domain()[1] ?? 0}
          isSelected={item === selected}
        />
      ))}
      {iconItems
        .filter(
          (item, index) =>
            item === selected || !(isAdjacent(item, iconItems[index - 1]) || isAdjacent(item, iconItems[index + 1])),
        )
        .map(({ id, outcome, end }) => (
          <g key={id} data-id={id}>
            <OutcomeIcon outcome={outcome} x={x(end)} />
          </g>
        ))}
    </>
  );
}

function Axis({ timeline, x, width, height }: PlotProps & { height: number }) {
  const elapsedRange = x.domain().map((timestamp) => timestamp - timeline.start);
  const ticks = scaleUtc(elapsedRange, [0, width])
    .ticks(Math.max(2, width / 110))
    .map(Number);
  const step = (ticks[1] ?? 1000) - (ticks[0] ?? 0);
  const decimals = Math.max(0, 3 - Math.floor(Math.log10(step)));
  return ticks
    .filter((tick) => tick >= 0 && x(timeline.start + tick) < width - 52)
    .map((tick) => (
      <g key={tick} class="tick" transform={`translate(${Math.round(x(timeline.start + tick)) + 0.5} 0)`}>
        <line y1={6} y2={height} />
        <text x={5} y={16}>
          {formatElapsedTime(tick, decimals)}
        </text>
      </g>
    ));
}

/** Marks prompts, and the edits and writes that began an epoch. An epoch has a tick, and a line if space allows. */
function EventMarkers({ timeline, x, height }: PlotProps & { height: number }) {
  const tickPaths = selectSpacedEvents(timeline.epochs, ({ at }) => at, x, 3).map(
    ({ at }) => `M${x(at)} ${axisHeight}v-5`,
  );
  return (
    <>
      <path class="epoch-ticks" d={tickPaths.join('')} />
      {selectSpacedEvents(tickPaths.length > maxEpochLines ? [] : timeline.epochs, ({ at }) => at, x, 36).map(
        (entry) => (
          <g key={entry.epoch} class="epoch" transform={`translate(${x(entry.at)} 0)`}>
            <title>{`Epoch ${entry.epoch}: ${formatFailure(entry)}`}</title>
            <line y1={axisHeight} y2={height} />
            <text y={axisHeight - 10} text-anchor="middle">{`e${entry.epoch}`}</text>
          </g>
        ),
      )}
      {selectSpacedEvents(timeline.promptTimes, (at) => at, x, 12).map((at) => (
        <path key={at} class="prompt" d={`M${x(at)} ${axisHeight + 6}l-5-8h10z`}>
          <title>The user sent a prompt</title>
        </path>
      ))}
    </>
  );
}

/** Plots the cumulative wait removed as a step function. */
function SavingsChart({ timeline: { savings, start, end }, x, width, lane }: PlotProps & { lane: Lane }) {
  const maxSavedMs = savings.reduce((maxSavedMs, { savedMs }) => Math.max(maxSavedMs, savedMs), 1);
  const y = scaleLinear([0, maxSavedMs], [lane.top + lane.height - 1, lane.top + 22]).clamp(true);
  const getTotalMs = (pixel: number) => savings.findLast(({ at }) => x(at) <= pixel)?.savedMs ?? 0;
  const [left, right] = [Math.max(0, x(start)), Math.min(width, x(end))];
  // Each step rises to the total just before the next drawn step, which includes the steps that were skipped.
  const steps = selectSpacedEvents([...savings.entries()], ([, { at }]) => at, x, 1);
  const stepPaths = steps.map(([, { at }], index) => {
    const total = savings[(steps[index + 1]?.[0] ?? 0) - 1]?.savedMs ?? getTotalMs(width);
    return `H${x(at)}V${y(total)}`;
  });
  const line = `M${left} ${y(getTotalMs(0))}${stepPaths.join('')}H${right}`;
  return (
    <g class="savings">
      <path class="area" d={`${line}V${y(0)}H${left}z`} />
      <path class="edge" d={line} />
      <text x={Math.min(right, width - 8)} y={y(getTotalMs(width)) - 6} text-anchor="end">
        {formatMs(getTotalMs(width))}
      </text>
    </g>
  );
}
