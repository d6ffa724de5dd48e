import { scaleBand, scaleLinear } from 'd3-scale';
import { formatDate, formatMs } from '../../util/format.ts';
import type { Overview } from '../api.ts';
import { Card, HatchPattern, useWidth } from './components.tsx';
import { Legend } from './shapes.tsx';

const chartHeight = 220;
const chartMargin = { left: 56, top: 10, bottom: 26 };
const shortDateFormat = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric' });
const timeUnits = [
  { name: 'h', ms: 3_600_000 },
  { name: 'min', ms: 60_000 },
  { name: 's', ms: 1000 },
];

/** Plots the wait removed above the axis, and the wasted run time below the axis. */
export function DayChart({ days, since }: { days: Overview['byDay']; since: number }) {
  const [ref, width] = useWidth();
  const maxMs = Math.max(1, ...days.map(({ savedMs }) => savedMs));
  const minMs = Math.min(...days.map(({ savedMs, wastedMs }) => Math.min(savedMs, -wastedMs)));
  const unit = timeUnits.find(({ ms }) => maxMs - minMs >= 3 * ms) ?? { name: 'ms', ms: 1 };
  const dates = listDaysSince(since || parseDay(days[0]?.day ?? formatDate(Date.now())));
  const x = scaleBand(dates, [chartMargin.left, width]).padding(0.28);
  const y = scaleLinear([minMs / unit.ms, maxMs / unit.ms], [chartHeight - chartMargin.bottom, chartMargin.top]).nice(
    4,
  );
  const barWidth = Math.max(1, Math.min(36, x.bandwidth()));
  const getCenterX = (day: string) => (x(day) ?? -width) + x.bandwidth() / 2;
  const computeBarBox = (day: string, ms: number) => ({
    x: getCenterX(day) - barWidth / 2,
    y: y(Math.max(0, ms / unit.ms)),
    width: barWidth,
    height: Math.abs(y(ms / unit.ms) - y(0)),
    rx: 2,
  });
  const labelInterval = Math.ceil(72 / x.step());
  return (
    <Card title="By day" toolbar={<Legend keys={['saved-bar', 'waste']} />}>
      <div class="chart" ref={ref}>
        {width > 0 && (
          <svg width={width} height={chartHeight} role="img" aria-label="Wait removed and wasted work on each day">
            <HatchPattern />
            {y.ticks(4).map((tick) => (
              <g key={tick} class={tick === 0 ? 'tick zero' : 'tick'} transform={`translate(0 ${y(tick)})`}>
                <line x1={chartMargin.left} x2={width} />
                <text x={chartMargin.left - 8} dy="0.32em" text-anchor="end">
                  {tick === 0 ? 0 : `${Math.abs(tick)} ${unit.name}`}
                </text>
              </g>
            ))}
            {dates
              .filter((_, index) => (dates.length - 1 - index) % labelInterval === 0)
              .map((day) => (
                <text key={day} class="tick" x={getCenterX(day)} y={chartHeight - 6} text-anchor="middle">
                  {shortDateFormat.format(parseDay(day))}
                </text>
              ))}
            {days.map(({ day, savedMs, wastedMs }) => (
              <g key={day} class="day">
                <title>{`${day}: ${formatMs(savedMs)} removed, ${formatMs(wastedMs)} wasted`}</title>
                <rect class="wasted" {...computeBarBox(day, -wastedMs)} />
                <rect class={savedMs < 0 ? 'delay-bar' : 'saved-bar'} {...computeBarBox(day, savedMs)} />
              </g>
            ))}
          </svg>
        )}
      </div>
    </Card>
  );
}

function parseDay(day: string): number {
  return Date.parse(`${day}T00:00`);
}

function listDaysSince(start: number): string[] {
  const dates: string[] = [];
  for (const date = new Date(start); +date <= Date.now(); date.setDate(date.getDate() + 1))
    dates.push(formatDate(+date));
  return dates;
}
