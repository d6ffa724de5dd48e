import { useState } from 'preact/hooks';
import type { Metrics } from '../../stats/summary.ts';
import { formatMs, formatPercent } from '../../util/format.ts';
import type { Overview } from '../api.ts';
import { Card, EmptyState, ErrorList, InlineMarkdown, SegmentedControl, SummaryTiles } from './components.tsx';
import { DayChart } from './day-chart.tsx';
import { formatProjectName } from './labels.ts';
import { usePolling } from './polling.ts';

const periodLabels = { week: '7 days', month: '30 days', quarter: '90 days', all: 'All' };
const periodDays = { week: 7, month: 30, quarter: 90, all: undefined };
const collapsedRowCount = 8;

export function OverviewPage({ isReplay }: { isReplay: boolean }) {
  const [period, setPeriod] = useState<keyof typeof periodLabels>('month');
  const days = periodDays[period];
  const since = days ? new Date().setHours(-24 * (days - 1), 0, 0, 0) : 0;
  const { data } = usePolling<Overview>('overview', { since });
  return (
    <>
      <header class="heading">
        <div>
          <h1>Overview</h1>
          <p class="muted">
            {isReplay
              ? 'An estimate from recorded sessions. Nothing was run.'
              : 'Time that the agent did not have to wait.'}
          </p>
        </div>
        {!isReplay && <SegmentedControl label="Period" options={periodLabels} value={period} onChange={setPeriod} />}
      </header>
      {data && <ErrorList errors={data.errors} />}
      {data?.byProject.length === 0 && <EmptyOverview isReplay={isReplay} />}
      {data && data.byProject.length > 0 && (
        <>
          <SummaryTiles summary={data} />
          {!isReplay && <DayChart days={data.byDay} since={since} />}
          <Rankings overview={data} />
        </>
      )}
    </>
  );
}

function EmptyOverview({ isReplay }: { isReplay: boolean }) {
  return isReplay ? (
    <EmptyState title="Nothing to speed up">
      <p>These sessions contain no checks and no read-only MCP calls.</p>
    </EmptyState>
  ) : (
    <EmptyState title="Nothing is recorded in this period">
      <p>Start an agent with one of these commands. This page updates during the session.</p>
      <pre>{'speculate run claude\nspeculate run codex\nspeculate wrap -- <server command>'}</pre>
    </EmptyState>
  );
}

function Rankings({ overview }: { overview: Overview }) {
  const { byProject, byCommand, byServer, missReasons } = overview;
  const projects = byProject.map((row) => ({ ...row, name: formatProjectName(row.workspace), title: row.workspace }));
  return (
    <div class="grid">
      <Ranking title="By project" rows={projects} />
      <Ranking title="By command" rows={byCommand.map((row) => ({ ...row, name: row.command }))} />
      <Ranking title="By server" rows={byServer.map((row) => ({ ...row, name: row.server }))} />
      <Card title="Miss reasons">
        {missReasons.length === 0 && <p class="placeholder">No call missed.</p>}
        <ul class="reasons">
          {missReasons.slice(0, 5).map(({ reason, count, means, advice }) => (
            <li key={reason}>
              <b>{count}</b>
              <span class="capitalized">{means}</span>
              <small>{advice && <InlineMarkdown text={advice} />}</small>
            </li>
          ))}
        </ul>
      </Card>
    </div>
  );
}

function Ranking({ title, rows }: { title: string; rows: (Metrics & { name: string; title?: string })[] }) {
  const [isExpanded, setExpanded] = useState(false);
  const maxSavedMs = Math.max(1, rows[0]?.savedMs ?? 0);
  const toggleButton = rows.length > collapsedRowCount && (
    <button type="button" class="text-button" onClick={() => setExpanded(!isExpanded)}>
      {isExpanded ? 'Show fewer' : `Show all ${rows.length}`}
    </button>
  );
  return (
    <Card title={title} toolbar={toggleButton}>
      {rows.length === 0 ? (
        <p class="placeholder">None in this period.</p>
      ) : (
        <table class="ranking">
          <thead>
            <tr>
              <th>Name</th>
              <th>Removed</th>
              <th>Served</th>
              <th>Wasted</th>
            </tr>
          </thead>
          <tbody>
            {(isExpanded ? rows : rows.slice(0, collapsedRowCount)).map(
              ({ name, title = name, savedMs, hitRate, wastedMs }) => (
                <tr key={title}>
                  <td title={title}>
                    {name}
                    <div class="fraction-bar" style={{ width: formatPercent(Math.max(0, savedMs) / maxSavedMs) }} />
                  </td>
                  <td>{formatMs(savedMs)}</td>
                  <td class="muted">{formatPercent(hitRate)}</td>
                  <td class="muted">{formatMs(wastedMs)}</td>
                </tr>
              ),
            )}
          </tbody>
        </table>
      )}
    </Card>
  );
}
