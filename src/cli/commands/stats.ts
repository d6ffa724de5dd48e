import { existsSync, realpathSync } from 'node:fs';
import { resolve } from 'node:path';
import { styleText } from 'node:util';
import { clients } from '../../clients/registry.ts';
import { loadSettings } from '../../config/config.ts';
import { getStateDirectory } from '../../config/paths.ts';
import { findWorkspace } from '../../platform/git.ts';
import { type Metrics, type Summary, summarize } from '../../stats/summary.ts';
import { compactUsage, readUsage } from '../../stats/usage-store.ts';
import { formatMs, formatPercent, formatTime } from '../../util/format.ts';
import { formatTable, printJson, printWarning, sanitizeText } from '../output.ts';

interface StatsFlags {
  json?: boolean;
  since?: number;
  workspace?: string;
  byServer?: boolean;
  byTool?: boolean;
  compact?: boolean;
  config?: string;
}

const maxReasonRows = 5;

const noUsageMessage = `Nothing is recorded yet. To collect statistics, work as usual in one of these:
${clients.map(({ name }) => `  speculate run ${name}`).join('\n')}
  speculate wrap -- <server command>
\`speculate demo\` shows what to expect, and needs no account.`;

export async function runStats(flags: StatsFlags): Promise<void> {
  const stateDirectory = getStateDirectory(await loadSettings(flags.config));
  const compactionErrors = flags.compact ? compactUsage(stateDirectory) : [];
  const filter = { since: flags.since, workspace: flags.workspace && resolveWorkspaceFlag(flags.workspace) };
  const usage = readUsage(stateDirectory, filter);
  const errors = [...new Set([...compactionErrors, ...usage.errors])];
  for (const message of errors) printWarning(message);
  const summary = summarize(usage.rows);
  const since = filter.since === undefined ? null : new Date(filter.since).toISOString();
  if (flags.json) printJson({ ...summary, since, workspace: filter.workspace ?? null, problems: errors });
  else console.log(formatStats(summary, { ...flags, ...filter }));
}

/** A deleted project still has usage records, so `path` need not exist. */
function resolveWorkspaceFlag(path: string): string {
  return existsSync(path) ? findWorkspace(realpathSync(path)) : resolve(path);
}

function formatStats(summary: Summary, flags: StatsFlags): string {
  const { checks, reads, byServer, byTool, byCommand } = summary;
  const scope = [
    flags.workspace === undefined ? '' : ` in ${sanitizeText(flags.workspace)}`,
    flags.since === undefined ? '' : ` since ${formatTime(flags.since)}`,
  ].join('');
  if (byTool.length + byCommand.length === 0 && summary.overheadMs === 0) {
    return scope
      ? `Nothing is recorded${scope}. \`speculate stats\` without a filter shows everything.`
      : noUsageMessage;
  }
  const byKind = [
    { ...checks, name: 'Checks' },
    { ...reads, name: 'Reads' },
  ];
  return [
    `${styleText('bold', `Wait removed${scope}: ${formatMs(summary.savedMs)}`)}\n${formatDeductions(summary)}`,
    formatOutcomes('', byKind, ({ name }) => name),
    formatTable(
      ['', 'started', 'wasted', 'wasted run time', 'wasted CPU'],
      byKind.map((row) => [row.name, row.launched, row.wasted, formatMs(row.wastedMs), formatMs(row.wastedCpuMs)]),
    ),
    flags.byServer && formatOutcomes('Server', byServer, ({ server }) => server),
    flags.byTool && formatOutcomes('Tool', byTool, ({ server, tool }) => `${server} ${tool}`),
    flags.byTool && formatOutcomes('Command', byCommand, ({ command }) => command),
    formatCounts(
      'Why calls missed',
      summary.missReasons,
      ({ reason, means, advice }) =>
        `${reason}: ${means}${advice ? `\n${' '.repeat(8)}${styleText('dim', advice)}` : ''}`,
    ),
    formatCounts('Near misses', summary.nearMissArguments, ({ call, differed }) =>
      sanitizeText(`${call} differed in ${differed}`),
    ),
  ]
    .filter(Boolean)
    .join('\n\n');
}

function formatDeductions({ overheadMs, overlapMs }: Summary): string {
  const overlap = overlapMs > 0 ? `, and of ${formatMs(overlapMs)} that parallel calls shared` : '';
  return styleText('dim', `Net of ${formatMs(overheadMs)} that Speculate added${overlap}.`);
}

function formatOutcomes<Row extends Metrics>(
  title: string,
  rows: readonly Row[],
  getLabel: (row: Row) => string,
): string {
  if (rows.length === 0) return '';
  return formatTable(
    [title, 'wait removed', 'hits', 'joins', 'misses', 'recall', 'unpredicted', 'mispredicted', 'wasted'],
    rows.map((row) => {
      const { savedMs, hits, joins, misses, wasted } = row;
      const recall = hits + joins + misses > 0 ? formatPercent(row.hitRate) : '-';
      return [getLabel(row), formatMs(savedMs), hits, joins, misses, recall, row.noGuess, row.wrongGuess, wasted];
    }),
  );
}

function formatCounts<Row extends { count: number }>(
  title: string,
  rows: readonly Row[],
  getLabel: (row: Row) => string,
): string {
  const lines = rows.slice(0, maxReasonRows).map((row) => `${String(row.count).padStart(6)}  ${getLabel(row)}`);
  return lines.length > 0 ? [styleText('bold', title), ...lines].join('\n') : '';
}
