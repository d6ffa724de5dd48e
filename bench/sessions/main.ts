// `npm run bench:sessions`: sessions of the real clients on real toolchains. See docs/benchmarks.md.
import { mkdirSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import envPaths from 'env-paths';
import { formatLiveReport, runLive } from './live.ts';
import { projects } from './projects/index.ts';
import { arms, clients, type Records } from './records.ts';
import { formatReport, listDifferences, listPairs } from './report.ts';
import { runBenchmark, withScope } from './run-benchmark.ts';

const presets = {
  quick: { sessions: 1, seconds: 45, clients: ['claude'] },
  full: { sessions: 4, seconds: 90, clients },
} as const;
const projectNames = projects.map(({ name }) => name);

function createListOption(name: string, choices: readonly string[]): Option {
  return new Option(`--${name} <list>`, `comma-separated, of: ${choices.join(', ')}`).argParser((text) => {
    const values = [...new Set(text.split(','))];
    if (values.every((value) => choices.includes(value))) return values;
    throw new InvalidArgumentError(`Allowed values are ${choices.join(', ')}.`);
  });
}

function parsePositiveInteger(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Expected a positive integer.');
  return Number(text);
}

const flags = new Command('bench:sessions')
  .option('--quick', 'one short session for each project and arm, in Claude Code')
  .option('--traces <directory>', 'contains the trace directories coding/ and recent/')
  .option('--edit-loop', 'in place of traces, repeat an edit and the whole test suite: the best case')
  .option('--seed <text>', 'the seed of the draw', '1')
  .option('--sessions <count>', 'for each project, client and arm', parsePositiveInteger)
  .option('--seconds <limit>', 'the nominal length limit of a session', parsePositiveInteger)
  .addOption(createListOption('projects', projectNames))
  .addOption(createListOption('clients', clients))
  .addOption(createListOption('arms', arms))
  .option('--cache <directory>', 'for toolchains and snapshots', envPaths('speculate-bench', { suffix: '' }).cache)
  .option('--records <path>', 'the JSON records file (default: records.json in the cache directory)')
  .option('--report', 'only print the report of an existing records file')
  .option('--live <tasks>', 'run a task list with your own accounts')
  .parse()
  .opts();

const preset = flags.quick ? presets.quick : presets.full;
const recordsPath = resolve(flags.records ?? join(flags.cache, 'records.json'));

if (flags.live) {
  console.error('This uses your accounts. The mode has never been run live: it was tested with a scripted model.');
  const options = { tasks: flags.live, clients: flags.clients ?? clients, seed: flags.seed };
  console.log(
    formatLiveReport(
      await withScope((scope) => runLive(scope, { ...options, createEnvironment: async () => process.env })),
    ),
  );
} else if (flags.report) {
  printReport(JSON.parse(readFileSync(recordsPath, 'utf8')));
} else if (flags.traces || flags.editLoop) {
  mkdirSync(dirname(recordsPath), { recursive: true });
  const records = await runBenchmark({
    tracesDirectory: flags.editLoop ? undefined : flags.traces,
    cacheDirectory: resolve(flags.cache),
    recordsPath,
    seed: flags.seed,
    sessionCount: flags.sessions ?? preset.sessions,
    maxSeconds: flags.seconds ?? preset.seconds,
    projectNames: flags.projects ?? projectNames,
    clients: flags.clients ?? preset.clients,
    arms: flags.arms ?? arms,
  });
  printReport(records);
} else {
  console.error('Set --traces to the directory that contains coding/ and recent/, or use --edit-loop.');
  process.exitCode = 1;
}

function printReport(records: Records): void {
  console.log(`${formatReport(records)}\nRecords: ${recordsPath}`);
  if (records.errors.length > 0 || listPairs(records.sessions).flatMap(listDifferences).length > 0)
    process.exitCode = 1;
}
