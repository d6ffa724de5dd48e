import { once } from 'node:events';
import { isDeepStrictEqual, styleText } from 'node:util';
import { clients } from '../../clients/registry.ts';
import type { DemoAgent } from '../../demo/agent.ts';
import { type AgentTimeline, Comparison, Demo, sumWaitMs } from '../../demo/demo.ts';
import { buildTimeline } from '../../explorer/page/timeline.ts';
import { createStoredSource } from '../../explorer/sources.ts';
import { waitForShutdown } from '../../platform/processes.ts';
import type { Summary } from '../../stats/summary.ts';
import type { StoredEntry } from '../../stats/trace-format.ts';
import { formatCount, formatMs, formatPercent } from '../../util/format.ts';
import { listBubblewrapPaths } from '../flags.ts';
import { formatTable, printJson } from '../output.ts';
import { openExplorer } from './ui.ts';

type Rounds = ReturnType<Comparison['listRounds']>;
type ChartSpan = [glyph: string, start: number, end?: number];

interface DemoResult {
  withoutMs: number;
  withMs: number;
  same: boolean;
  /** The execution mode of the check jobs, if there were any. */
  way: string | undefined;
  stats: Summary;
}

const frameIntervalMs = 80;
const labelWidth = 10;
const totalWidth = 15;
const glyphs = {
  thinking: styleText('dim', '·'),
  waiting: styleText('yellow', '█'),
  edit: styleText('cyan', 'e'),
  speculative: styleText('green', '▒'),
  wasted: styleText('red', 'x'),
};

const introduction = `${styleText('bold', 'Speculate demo')}
A scripted agent does the same work twice, side by side, in a temporary
project. The agent has no model, and thinks by pausing. The engine, shell and
MCP calls are real, every wait is measured, and nothing has been learned yet.

${glyphs.thinking} thinking   ${glyphs.waiting} waiting   ${glyphs.edit} edit   ${glyphs.speculative} speculative job   ${glyphs.wasted} discarded`;

const nextSteps = [
  ['speculate demo --ui', 'see this run in the trace explorer'],
  ['speculate replay', 'estimate the gain on your own history'],
  ...clients.map(({ name, title }) => [`speculate run ${name}`, `launch ${title} with speculation`]),
];

export async function runDemo(flags: { json?: boolean; ui?: boolean; open: boolean }): Promise<void> {
  const demo = new Demo();
  // stdout closes early under `speculate demo | head`.
  const shutdown = Promise.race([waitForShutdown(), once(process.stdout, 'error').then(() => 0)]);
  const showDemo = async () => {
    const { same: hasEqualResults } = await runScenarios(demo, flags.json);
    await demo.stop();
    if (flags.ui) {
      await openExplorer(createStoredSource(demo.stateDirectory), { ...flags, session: demo.readTrace().id });
      await shutdown;
    } else if (!flags.json) console.log(`\n${formatTable(['Next', ''], nextSteps, 2)}`);
    return hasEqualResults ? 0 : 1;
  };
  const exitCode = await Promise.race([shutdown, showDemo()]).finally(async () => {
    await demo.stop();
    demo.remove();
  });
  process.exit(exitCode);
}

async function runScenarios(demo: Demo, json = false): Promise<DemoResult> {
  const printText = (text: string) => json || console.log(text);
  printText(introduction);
  const { agents, host } = await demo.start(await listBubblewrapPaths());
  const rounds: Record<string, Rounds> = {};
  for (const scenario of demo.scenarios) {
    printText(`\n${styleText('bold', scenario.title)}\n${scenario.description}\n`);
    const comparison = new Comparison(scenario, agents);
    const formatFrame = (columns: number) => formatChart(comparison, demo.readTrace().entries, columns);
    await (json ? comparison.completion : animateUntil(comparison.completion, formatFrame));
    const scenarioRounds = comparison.listRounds(demo.readTrace().entries);
    rounds[scenario.measuredCall] = scenarioRounds;
    printText(`\n${formatRounds(scenario.measuredCall, scenarioRounds)}`);
  }
  if (demo.scenarios.length === 1) printText('\nChecks are skipped: they need bash and npm, on Linux or macOS.');
  const listResults = ({ calls }: DemoAgent) => calls.map(({ result }) => result);
  const launches = demo.readTrace().entries.filter((entry) => entry.type === 'launch');
  const result = {
    withoutMs: sumWaitMs(agents.without.calls),
    withMs: sumWaitMs(agents.with.calls),
    same: isDeepStrictEqual(listResults(agents.without), listResults(agents.with)) && demo.hasEqualFiles(),
    way: launches.find(({ work }) => work.kind === 'check')?.way,
    stats: host.log.getSummary(),
  };
  if (json) printJson({ scripted: true, ...result, rounds });
  printText(`\n${formatDemoResult(result)}`);
  return result;
}

/** Redraws the frame until `completion` settles. If stdout is not a terminal, prints only the last frame. */
async function animateUntil(completion: Promise<unknown>, formatFrame: (columns: number) => string): Promise<void> {
  const { stdout } = process;
  let lineCount = 0;
  const drawFrame = () => {
    const text = formatFrame(stdout.columns || 80);
    if (lineCount > 0) {
      stdout.moveCursor(0, -lineCount);
      stdout.clearScreenDown();
    }
    stdout.write(`${text}\n`);
    lineCount = text.split('\n').length;
  };
  const timer = stdout.isTTY && process.env.TERM !== 'dumb' ? setInterval(drawFrame, frameIntervalMs) : undefined;
  await completion.finally(() => clearInterval(timer));
  drawFrame();
}

/** Returns three lines: the timeline of each agent, and that of the speculative jobs. */
function formatChart(comparison: Comparison, entries: readonly StoredEntry[], columns: number): string {
  const now = performance.now();
  const origin = comparison.start;
  const timelines = [comparison.getTimeline('without'), comparison.getTimeline('with')] as const;
  const width = Math.max(1, Math.min(columns, 110) - labelWidth - totalWidth - 1);
  const cellMs = Math.max(comparison.scenario.expectedMs, ...timelines.map(({ end = now }) => end - origin)) / width;
  const toColumn = (time: number) => Math.max(0, Math.round((time - origin) / cellMs));
  const formatLane = (label: string, spans: ChartSpan[]) => {
    const cells = Array<string>(width).fill(' ');
    for (const [glyph, start, end = now] of spans) {
      cells.fill(glyph, toColumn(start), glyph === glyphs.edit ? toColumn(start) + 1 : toColumn(end));
    }
    return label.padEnd(labelWidth) + cells.join('');
  };
  const formatAgentLane = (label: string, { calls, end }: AgentTimeline) => {
    const spans = calls.map(
      ({ name, start, end }): ChartSpan => [name === 'edit' ? glyphs.edit : glyphs.waiting, start, end],
    );
    const total = styleText('bold', formatMs(sumWaitMs(calls)).padStart(6));
    return `${formatLane(label, [[glyphs.thinking, origin, end], ...spans])} waited ${total}`;
  };
  const jobSpans = buildTimeline(entries).items.flatMap((item): ChartSpan[] =>
    item.type === 'job' && item.start >= origin
      ? [[item.discard ? glyphs.wasted : glyphs.speculative, item.start, item.readyAt ?? item.discard?.at]]
      : [],
  );
  const jobLane = formatLane('', jobSpans).trimEnd();
  return [formatAgentLane('Without', timelines[0]), formatAgentLane('With', timelines[1]), jobLane].join('\n');
}

function formatRounds(callName: string, rounds: Rounds): string {
  return formatTable(
    [callName.padEnd(labelWidth - 1), ...rounds.map((_, index) => `${index + 1}`)],
    [
      ['Without', ...rounds.map(({ withoutMs }) => formatMs(withoutMs))],
      ['With', ...rounds.map(({ withMs }) => formatMs(withMs))],
      ['', ...rounds.map(({ outcome }) => outcome)],
    ],
  );
}

function formatDemoResult({ withoutMs, withMs, same, way: executionMode, stats }: DemoResult): string {
  const change = `${formatPercent(Math.abs(withoutMs - withMs) / withoutMs)} ${withMs <= withoutMs ? 'less' : 'more'}`;
  const isolationNote =
    executionMode === 'in-place'
      ? 'This machine cannot isolate checks, so the jobs ran in place, in the\ntemporary project only. `speculate doctor` shows the reason.'
      : 'The jobs ran in isolation, so a discarded job had no side effect.';
  return [
    styleText('bold', `Waited ${formatMs(withoutMs)} without Speculate and ${formatMs(withMs)} with it: ${change}.`),
    `By its own count Speculate removed ${formatMs(stats.savedMs)} and wasted ${formatCount(stats.wasted, 'job')}.`,
    same ? 'Every tool result and every file was the same in both runs.' : styleText('red', 'The two runs differed.'),
    ...(executionMode ? [isolationNote] : []),
  ].join('\n');
}
