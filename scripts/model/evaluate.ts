// Evaluates the prior table and the network on held-out projects: see CONTRIBUTING.md.
import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { defaultSettings, efforts } from '../../src/engine/settings.ts';
import { CheckPredictor } from '../../src/predict/checks/check-predictor.ts';
import { policies } from '../../src/replay/policies.ts';
import { Replay, type ReplayOptions } from '../../src/replay/replay.ts';
import { ReplayTotals } from '../../src/replay/report.ts';
import { computeRecall, minePrior, type Recall } from './prefix-span.ts';
import { collectSequences, readProject, type TrainingProject, trainModel } from './train.ts';

const foldCount = 3;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { decisions: { type: 'string' }, 'train-only': { type: 'string', multiple: true, default: [] } },
});
const scoredProjects = await Promise.all(positionals.map(readProject));
const projects = [...scoredProjects, ...(await Promise.all(values['train-only'].map(readProject)))];
const sequencesByProject = new Map(projects.map((project) => [project, collectSequences(project)]));
const getSequences = (selectedProjects: readonly TrainingProject[]) =>
  selectedProjects.flatMap((project) => sequencesByProject.get(project) ?? []);
const toPercent = (part: number, totalValue: number) => +((100 * part) / totalValue).toFixed(1);

const recalls = projects.map((project) => {
  const table = minePrior(getSequences(projects.filter((otherProject) => otherProject !== project)));
  return { project: project.name, ...computeRecall(table, getSequences([project])) };
});
console.table(
  [...recalls.map((recall) => [recall]), recalls.slice(0, scoredProjects.length)].map((rows) => {
    const sumColumn = (key: keyof Recall) => rows.reduce((total, row) => total + row[key], 0);
    const [top1, top2, alwaysTest] = (['top1', 'top2', 'alwaysTest'] as const).map((key) =>
      toPercent(sumColumn(key), sumColumn('checkCount')),
    );
    return {
      project: rows.length > 1 ? 'all scored' : rows[0]?.project,
      checks: sumColumn('checkCount'),
      top1,
      top2,
      alwaysTest,
    };
  }),
);

const totals = new Map<string, ReplayTotals>();
const projectsBySize = scoredProjects.toSorted((a, b) => getSequences([b]).length - getSequences([a]).length);
for (let fold = 0; fold < foldCount; fold++) {
  const heldOutProjects = projectsBySize.filter((_, i) => i % foldCount === fold);
  const trainingProjects = projects.filter((project) => !heldOutProjects.includes(project));
  const model = trainModel(trainingProjects, getSequences(trainingProjects));
  const policy: ReplayOptions['policy'] = (options) => [
    new CheckPredictor({ ...options, useLowEffort: () => false }, model),
  ];
  for (const project of heldOutProjects) {
    simulateProject('spex', project, { settings: defaultSettings, policy: policies.spex });
    for (const effort of efforts) {
      simulateProject(effort, project, {
        settings: { ...defaultSettings, checks: { ...defaultSettings.checks, effort } },
        policy,
      });
    }
  }
}
console.table(
  [...totals].map(([name, { checks }]) => ({
    name,
    hiddenPercent: toPercent(checks.hiddenMs, checks.waitMs),
    wastedPerHidden: +(checks.wastedMs / checks.hiddenMs).toFixed(2),
  })),
);

function simulateProject(name: string, { sessions }: TrainingProject, options: ReplayOptions): void {
  const file = values.decisions && join(values.decisions, `${name}.jsonl`);
  if (file && !totals.has(name)) {
    mkdirSync(values.decisions as string, { recursive: true });
    writeFileSync(file, '');
  }
  const total = totals.get(name) ?? new ReplayTotals();
  totals.set(name, total);
  const replay = new Replay(options);
  for (const result of sessions.map((session) => replay.simulate(session))) {
    total.add(result);
    if (file) appendFileSync(file, result.jobs.map((job) => `${JSON.stringify(job)}\n`).join(''));
  }
}
