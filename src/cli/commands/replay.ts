import { styleText } from 'node:util';
import { clients } from '../../clients/registry.ts';
import { loadSettings } from '../../config/config.ts';
import type { Effort, Settings } from '../../engine/settings.ts';
import { estimateSavings, type InPlacePredicate, openDecisionsFile } from '../../replay/estimate.ts';
import { SessionReader } from '../../replay/history/session-reader.ts';
import { type PolicyName, policies } from '../../replay/policies.ts';
import { getTotalWaitMs, type ProjectMetrics, type ReplayMetrics, type ReplayReport } from '../../replay/report.ts';
import { getCommandFamily } from '../../shell/command-family.ts';
import { GrantStore } from '../../store/grants.ts';
import { memoize } from '../../util/collections.ts';
import { formatCount, formatMs, formatPercent } from '../../util/format.ts';
import { formatNoSessions, formatSkippedLines, readWithProgress } from '../history.ts';
import { getIsolationUnavailableReason } from '../isolation.ts';
import { formatTable, indentLines, printJson, sanitizeText } from '../output.ts';

interface ReplayFlags {
  json?: boolean;
  decisions?: string;
  policy: PolicyName;
  effort?: Effort;
  config?: string;
}

const maxListedProjects = 20;
const maxCommandWidth = 60;

export async function runReplay(
  files: string[],
  { json, decisions, policy, effort, config }: ReplayFlags,
): Promise<void> {
  const settings = overrideEffort(await loadSettings(config), effort);
  const reader = new SessionReader(files, clients);
  const writeJobs = decisions === undefined ? undefined : openDecisionsFile(decisions, reader.sources);
  const unavailableReason = await getIsolationUnavailableReason(settings);
  const report = await estimateSavings(readWithProgress(reader), {
    settings,
    policy: policies[policy],
    isAllowedInPlace: unavailableReason === undefined ? undefined : createInPlacePredicate(settings),
    onSession: (_, { jobs }) => writeJobs?.(jobs),
  });
  if (json) {
    const machine = { isolates: unavailableReason === undefined, why: unavailableReason };
    return printJson({
      estimate: true,
      ...report,
      machine,
      skippedLines: reader.skippedLines,
      problems: reader.errors,
    });
  }
  const paragraphs = report.sessions > 0 ? formatReplayReport(report, unavailableReason) : [formatNoSessions(reader)];
  console.log([...paragraphs, ...formatSkippedLines(reader)].join('\n\n'));
}

function overrideEffort(settings: Settings, effort: Effort | undefined): Settings {
  if (!effort) return settings;
  const { checks, reads } = settings;
  const entries = Object.entries(settings.servers).map(([name, server]) => [name, { ...server, effort }]);
  return {
    ...settings,
    checks: { ...checks, effort },
    reads: { ...reads, effort },
    servers: Object.fromEntries(entries),
  };
}

function createInPlacePredicate(settings: Settings): InPlacePredicate {
  const getGrantStore = memoize((workspace: string) => new GrantStore(settings, workspace), String);
  return memoize(
    (check, workspace) => getGrantStore(workspace).has({ kind: 'in-place', family: getCommandFamily(check) }),
    (check, workspace) => `${workspace}\0${check.text}`,
  );
}

/** `unavailableReason` is the reason that this machine cannot isolate checks, if there is one. */
function formatReplayReport(report: ReplayReport, unavailableReason: string | undefined): string[] {
  const canIsolate = unavailableReason === undefined;
  const projects = report.projects.filter((project) => getTotalWaitMs(project) > 0);
  const omittedCount = projects.length - maxListedProjects;
  return [
    ...projects.slice(0, maxListedProjects).map((project) => formatProject(project, canIsolate)),
    ...(omittedCount > 0 ? [`${formatCount(omittedCount, 'more project')} waited less. --json lists them all.`] : []),
    ...(projects.length === 1 ? [] : [formatReplayMetrics('All projects', report, canIsolate)]),
    canIsolate
      ? 'This machine can isolate checks, so these estimates apply to it now.'
      : `This machine cannot isolate checks: ${sanitizeText(unavailableReason)}\n` +
        "`speculate doctor` prints the fix, if there is one. `speculate allow '<command>'` lets a check run in place.",
    styleText(
      'dim',
      'This is an estimate, and an optimistic one: nothing was run, every call counts as permitted, and\n' +
        'CPU contention is ignored. `speculate stats` shows the gain of live sessions.',
    ),
  ];
}

function formatProject(project: ProjectMetrics, canIsolate: boolean): string {
  const rows = project.commands.map(({ command, calls, waitMs, hiddenMs }) => [
    command.length > maxCommandWidth ? `${command.slice(0, maxCommandWidth - 1)}…` : command,
    calls,
    formatMs(waitMs),
    formatMs(hiddenMs),
  ]);
  const table = indentLines(formatTable(['Command', 'Calls', 'Waited', 'Hidden'], rows));
  return `${formatReplayMetrics(sanitizeText(project.workspace), project, canIsolate)}\n\n${table}`;
}

function formatReplayMetrics(title: string, metrics: ReplayMetrics, canIsolate: boolean): string {
  const { sessions, checks, reads, hiddenHere } = metrics;
  const waitMs = getTotalWaitMs(metrics);
  const formatShare = (ms: number) => `${formatMs(ms)} (${formatPercent(ms / (waitMs || 1))})`;
  const callCounts = `${formatCount(checks.calls, 'check')} and ${formatCount(reads.calls, 'MCP read')}`;
  const unusedReadCount = reads.started - reads.served;
  const lines = [
    ['Time waiting', `${formatMs(waitMs)} for ${callCounts}`],
    ['Would be hidden', formatShare(checks.hiddenMs + reads.hiddenMs) + (canIsolate ? '' : ' with isolation')],
    !canIsolate && ['On this machine now', formatShare(hiddenHere.nowMs)],
    hiddenHere.afterAllowMs !== undefined && ['After allow', formatShare(hiddenHere.afterAllowMs)],
    ['CPU cost', `${formatMs(checks.wastedMs)} of unused check runs`],
    unusedReadCount > 0 && ['Server cost', formatCount(unusedReadCount, 'unused read')],
  ].flatMap((line) => (line ? [`  ${line[0]?.padEnd(21)}${line[1]}`] : []));
  return [`${styleText('bold', title)} (${formatCount(sessions, 'session')})`, ...lines].join('\n');
}
