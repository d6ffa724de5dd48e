import { useMemo, useState } from 'preact/hooks';
import { failureReasons } from '../../engine/failure.ts';
import { formatCount, formatMs } from '../../util/format.ts';
import type { SessionListing } from '../api.ts';
import { Card, ErrorList, SegmentedControl, SummaryTiles } from './components.tsx';
import { Details } from './details.tsx';
import { formatElapsedTime, formatItemName, formatProjectName, formatSessionSubtitle } from './labels.ts';
import { useTrace } from './polling.ts';
import { OutcomeLabel } from './shapes.tsx';
import {
  buildTimeline,
  computeHiddenMs,
  findItemFailure,
  type ItemOutcome,
  type Span,
  type Timeline,
  type TimelineItem,
} from './timeline.ts';
import { TimelineCard } from './timeline-card.tsx';
import { useZoom } from './zoom.ts';

const filterLabels = { all: 'All', served: 'Served', miss: 'Missed', waste: 'Wasted' };
const outcomesByFilter: Record<keyof typeof filterLabels, ItemOutcome[]> = {
  all: ['hit', 'join', 'miss', 'waste', 'not-run', 'pending'],
  served: ['hit', 'join'],
  miss: ['miss'],
  waste: ['waste'],
};
const maxListedItems = 100;

interface ItemListProps {
  timeline: Timeline;
  view: Span;
  selected: TimelineItem | undefined;
  onSelect(item: TimelineItem): void;
}

/** `session` is undefined until the session list has loaded. The trace is fetched concurrently. */
export function SessionPage({ id, session }: { id: string; session: SessionListing | undefined }) {
  const trace = useTrace(id);
  const timeline = useMemo(() => trace && buildTimeline(trace.entries), [trace]);
  if (!session) return null;
  return (
    <>
      <header class="heading">
        <div>
          <h1 title={session.workspace}>
            {formatProjectName(session.workspace)}
            {session.isLive && <small class="live">Live</small>}
          </h1>
          <p class="muted">
            {formatSessionSubtitle(session)}
            {timeline && ` · ${formatMs(timeline.end - timeline.start)}`}
          </p>
        </div>
      </header>
      <ErrorList
        errors={
          trace?.corruptCount ? [`Skipped ${formatCount(trace.corruptCount, 'corrupt record')} in this trace.`] : []
        }
      />
      {timeline && <SessionTimeline timeline={timeline} />}
    </>
  );
}

function SessionTimeline({ timeline }: { timeline: Timeline }) {
  const zoom = useZoom(timeline);
  const [selectedId, setSelectedId] = useState<string>();
  const selected = timeline.items.find(({ id }) => id === selectedId);
  const selectItem = (item: TimelineItem | undefined) => {
    setSelectedId(item?.id);
    if (item) zoom.reveal(item);
  };
  return (
    <>
      <SummaryTiles summary={timeline.summary} />
      <TimelineCard timeline={timeline} zoom={zoom} selected={selected} onSelect={selectItem} />
      <div class="split">
        <ItemList timeline={timeline} view={zoom.view} selected={selected} onSelect={selectItem} />
        <Details item={selected} start={timeline.start} />
      </div>
    </>
  );
}

/** Lists the jobs and missed calls in the visible range of the timeline. */
function ItemList({ timeline, view, selected, onSelect }: ItemListProps) {
  const [filter, setFilter] = useState<keyof typeof filterLabels>('all');
  const items = timeline.items.filter(
    ({ type, outcome, start, end }) =>
      end >= view.start &&
      start <= view.end &&
      (type === 'job' || outcome === 'miss') &&
      outcomesByFilter[filter].includes(outcome),
  );
  return (
    <Card
      title="In view"
      toolbar={<SegmentedControl label="Outcome" options={filterLabels} value={filter} onChange={setFilter} />}
    >
      <div class="items">
        {items.slice(0, maxListedItems).map((item) => {
          const failure = findItemFailure(item);
          const hiddenMs = computeHiddenMs(item);
          return (
            <button type="button" key={item.id} aria-pressed={item === selected} onClick={() => onSelect(item)}>
              <time>{formatElapsedTime(item.start - timeline.start)}</time>
              <OutcomeLabel outcome={item.outcome} />
              <code>{formatItemName(item)}</code>
              <span class={!failure && hiddenMs > 0 ? 'saved' : 'muted'}>
                {failure ? failureReasons[failure.reason].means : item.outcome !== 'pending' && formatMs(hiddenMs)}
              </span>
            </button>
          );
        })}
        {items.length === 0 && <p class="placeholder">None in this part of the session.</p>}
        {items.length > maxListedItems && (
          <p class="placeholder">{items.length - maxListedItems} more. Zoom in to list them.</p>
        )}
      </div>
    </Card>
  );
}
