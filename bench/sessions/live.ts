// Paired runs of real tasks, which need an account with each client.
import { readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { execa } from 'execa';
import { z } from 'zod';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { parseLiteralCommands, parseShellCall } from '../../src/shell/shell-call.ts';
import { createTempDirectory, type Scope } from '../../test/harness/files.ts';
import { readTrace } from '../../test/harness/trace.ts';
import { createRandom } from './random.ts';
import type { Client } from './records.ts';
import { formatPercent, formatTable, sum } from './statistics.ts';

const taskSchema = z.strictObject({
  name: z.string(),
  /** A local git repository, relative to the task list. */
  repository: z.string(),
  commit: z.string(),
  /** Run in the export before the agent starts, such as `npm ci`. */
  setup: z.string().default('true'),
  prompt: z.string(),
  /** The command prefixes that Claude Code may run. Under Codex, the sandbox applies instead. */
  allow: z.array(z.string()),
  /** Run afterwards, with the repository in `$SOURCE`. The task is solved if it succeeds. */
  verify: z.string(),
});
type Task = z.infer<typeof taskSchema>;

export interface LiveOptions {
  tasks: string;
  clients: readonly Client[];
  seed: string;
  /** The whole environment of one session. */
  createEnvironment(client: Client): Promise<NodeJS.ProcessEnv>;
}

export interface LiveRecord {
  task: string;
  client: Client;
  usesSpeculate: boolean;
  solved: boolean;
  checks: number;
  served: number;
  /** How long before the agent's calls their jobs had started. */
  headStartMs: number;
  wallMs: number;
}

export async function runLive(scope: Scope, options: LiveOptions): Promise<LiveRecord[]> {
  const list = resolve(options.tasks);
  const tasks = z.array(taskSchema).parse(JSON.parse(readFileSync(list, 'utf8')));
  for (const task of tasks) task.repository = resolve(dirname(list), task.repository);
  const hidden = [...tasks.flatMap(({ repository }) => ['--tmpfs', repository]), '--ro-bind', '/dev/null', list];
  const random = createRandom(options.seed);
  const records: LiveRecord[] = [];
  for (const task of tasks) {
    for (const client of options.clients) {
      for (const usesSpeculate of random.shuffle([false, true])) {
        // Each export is deleted before the next run starts, because it may contain the solution.
        const cleanups: (() => void | Promise<void>)[] = [];
        const cleanUp = async () => void (await Promise.all(cleanups.splice(0).map((action) => action())));
        scope.onTestFinished(cleanUp);
        const dir = createTempDirectory({ onTestFinished: (action) => cleanups.push(action) });
        records.push(
          await runTask(task, client, usesSpeculate, { dir, hidden, env: await options.createEnvironment(client) }),
        );
        await cleanUp();
      }
    }
  }
  return records;
}

async function runTask(
  task: Task,
  client: Client,
  usesSpeculate: boolean,
  workspace: { dir: string; hidden: string[]; env: NodeJS.ProcessEnv },
) {
  const [project, state] = [join(workspace.dir, 'project'), join(workspace.dir, 'state')];
  const runShell = (line: string, cwd = project) =>
    execa(line, { shell: true, cwd, env: { SOURCE: task.repository, COMMIT: task.commit } });
  await runShell('mkdir project && git -C "$SOURCE" archive "$COMMIT" | tar -x -C project', workspace.dir);
  await runShell('git init -q && git add -A && git -c user.name=task -c user.email=task@example.com commit -qm task');
  await runShell(task.setup);

  const rules = ['Read', 'Edit', 'Write', 'Grep', 'Glob', ...task.allow.map((prefix) => `Bash(${prefix} *)`)];
  const args =
    client === 'claude'
      ? [
          '-p',
          task.prompt,
          '--output-format=stream-json',
          '--verbose',
          '--no-session-persistence',
          '--permission-mode=dontAsk',
          '--allowedTools',
          ...rules,
        ]
      : ['exec', '--json', '--ephemeral', '--sandbox=workspace-write', '-c', 'web_search="disabled"', task.prompt];
  const launch = usesSpeculate ? [process.execPath, getProgramPath('speculate'), 'run', client, '--'] : [client];
  const env = { ...workspace.env, SPECULATE_STATE_DIR: state };
  const { stdout, durationMs } = await execa(
    'bwrap',
    ['--dev-bind', '/', '/', ...workspace.hidden, ...launch, ...args],
    {
      cwd: project,
      env,
      extendEnv: false,
      stdin: 'ignore',
      lines: true,
      reject: false,
    },
  );

  const trace = readTrace({ state });
  const launchedAt = new Map(trace.flatMap((entry) => (entry.type === 'launch' ? [[entry.job, entry.at]] : [])));
  const headStarts = trace.flatMap((entry) =>
    'hiddenMs' in entry && entry.work.kind === 'check'
      ? entry.at - entry.waitedMs - (launchedAt.get(entry.job) ?? 0)
      : [],
  );
  return {
    task: task.name,
    client,
    usesSpeculate,
    solved: await runShell(task.verify).then(Boolean, () => false),
    checks: sum(stdout.flatMap(parseCommands), (line) => parseShellCall(line, project).checks.length),
    served: headStarts.length,
    headStartMs: Math.round(sum(headStarts, Number)),
    wallMs: Math.round(durationMs),
  };
}

/** Returns the shell lines in one line of a client's JSON output. Codex reports the whole `bash -lc '…'`. */
function parseCommands(json: string): string[] {
  const { type, item, message } = json.startsWith('{') ? JSON.parse(json) : ({} as never);
  // The end of a command is reported apart from its result, and can come too late for a turn that ends at once.
  if (type === 'item.started' && item.command) return [parseLiteralCommands(item.command)?.[0]?.at(-1) ?? ''];
  const blocks: { name?: string; input?: { command?: string } }[] = type === 'assistant' ? message.content : [];
  return blocks.flatMap(({ name, input }) => (name === 'Bash' && input?.command) || []);
}

export function formatLiveReport(records: readonly LiveRecord[]): string {
  const groups = [...new Set(records.map(({ client }) => client))].flatMap((client) =>
    [false, true].map((usesSpeculate) => ({
      client,
      usesSpeculate,
      runs: records.filter((run) => run.client === client && run.usesSpeculate === usesSpeculate),
    })),
  );
  const rows = groups.map(({ client, usesSpeculate, runs }) => {
    const sumField = (field: 'solved' | 'checks' | 'served' | 'headStartMs' | 'wallMs') =>
      sum(runs, (run) => Number(run[field]));
    const seconds = [sumField('headStartMs'), sumField('wallMs')].map((ms) => `${(ms / 1000).toFixed(1)} s`);
    const counts = [`${sumField('solved')} of ${runs.length}`, String(sumField('checks'))];
    return [
      client,
      usesSpeculate ? 'with' : 'without',
      ...counts,
      formatPercent(sumField('served') / sumField('checks')),
      ...seconds,
    ];
  });
  return formatTable(['Client', 'Speculate', 'Solved', 'Checks made', 'Served', 'Head start', 'Wall time'], rows);
}
