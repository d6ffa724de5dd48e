// Every command and interface, for a user with one of everything, a typical amount, and ten times that (see
// width/user.ts). Wall time from process start, the minimum of three runs. A command that changes state runs once.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { SidecarCalls } from '../src/clients/claude/protocol.ts';
import { getProgramPath } from '../src/platform/package-files.ts';
import { createLineRpc } from '../src/platform/rpc.ts';
import { startExplorer } from '../test/harness/explorer.ts';
import type { Scope } from '../test/harness/files.ts';
import { StdioClient } from '../test/harness/mcp-client.ts';
import { type Benchmark, measureMs } from './measure.ts';
import { createSizedUser, type SizedUser } from './width/user.ts';

type Timings = AsyncGenerator<[name: string, ms: number]>;

export default (async function* (scope) {
  const table = new Map<string, number[]>();
  for (const scale of [0, 1, 10]) {
    const user = await createSizedUser(scope, scale);
    for (const part of [timeExplorer, timeSessions, timeCommands]) {
      for await (const [name, ms] of part(user, scope)) table.set(name, [...(table.get(name) ?? []), ms]);
    }
  }
  console.log(`  ${'ms'.padEnd(48)}${['small', 'usual', 'tenfold'].map((size) => size.padStart(8)).join('')}`);
  for (const [name, row] of table) {
    console.log(`  ${name.padEnd(48)}${row.map((ms) => ms.toFixed(0).padStart(8)).join('')}`);
  }
  const growth = [...table.values()].map(([, typical = 0, tenfold = 0]) => tenfold / typical);
  yield {
    name: 'the most that ten times the input multiplies a time',
    value: Math.max(...growth),
    unit: 'x',
    target: 10,
  };
} satisfies Benchmark);

async function* timeCommands(user: SizedUser): Timings {
  async function timeCommand(line: string, runs = 3): Promise<[string, number]> {
    const args = line.split(' ').map((word) => (word === 'FILE' ? user.config : word));
    const samples: number[] = [];
    while (samples.length < runs) {
      const { exitCode, all, durationMs } = await user.run(...args);
      assert.equal(exitCode, 0, `speculate ${line}:\n${all}`);
      samples.push(durationMs);
    }
    return [line, Math.min(...samples)];
  }
  for (const line of ['--help', 'completions bash', 'complete -- st', 'doctor', 'memory']) yield timeCommand(line);
  for (const flags of ['--list', '--list --config FILE', 'make test']) yield timeCommand(`allow ${flags}`);
  for (const flags of ['', ' --json', ' --since 7d --workspace .', ' --by-server --by-tool'])
    yield timeCommand(`stats${flags}`);
  for (const line of ['allow --remove make test', 'stats --compact', 'replay', 'learn', 'on'])
    yield timeCommand(line, 1);
  for (const line of ['status', 'sync']) yield timeCommand(line);
  for (const line of ['off', 'on --wrap', 'memory clear --all']) yield timeCommand(line, 1);
}

async function* timeExplorer({ fixture }: SizedUser, scope: Scope): Timings {
  let url = '';
  const fetchApi = async (path: string, query = '') => {
    const response = await fetch(`${url.replace('/?', `/api/${path}?`)}${query}`);
    assert.equal(response.status, 200);
    return (await response.json()) as { sessions: { id: string; savedMs?: number }[] };
  };
  yield ['ui, until its address', await measureMs(async () => (url = await startExplorer(scope, fixture.env)))];
  const start = performance.now();
  yield ['ui, the first list of sessions', await measureMs(() => fetchApi('sessions'))];
  while ((await fetchApi('sessions')).sessions.some(({ savedMs }) => savedMs === undefined));
  yield ['ui, until every session is counted', performance.now() - start];
  yield ['ui, the list again', await measureMinMs(() => fetchApi('sessions'))];
  yield ['ui, the overview', await measureMinMs(() => fetchApi('overview'))];
  const [session] = (await fetchApi('sessions')).sessions;
  yield ['ui, a trace', await measureMinMs(() => fetchApi('trace', `&id=${session?.id}`))];
  yield ['ui --replay', await measureMs(() => startExplorer(scope, fixture.env, '--replay'))];
}

async function* timeSessions({ fixture, server, config }: SizedUser, scope: Scope): Timings {
  /** Times each of `steps` against a stdio program, and then its exit. */
  async function* timeProcess(
    name: string,
    program: string[],
    steps: Record<string, (client: StdioClient) => unknown>,
  ): Timings {
    const best = new Map<string, number>();
    for (let run = 0; run < 3; run++) {
      const client = new StdioClient(scope, [process.execPath, ...program], fixture);
      for (const [step, runStep] of Object.entries({ ...steps, 'the exit': (last: StdioClient) => last.close() })) {
        best.set(step, Math.min(await measureMs(() => runStep(client)), best.get(step) ?? Number.POSITIVE_INFINITY));
      }
    }
    for (const [step, ms] of best) yield [`${name}, ${step}`, ms];
  }
  const speculate = getProgramPath('speculate');
  const listTools = async (client: StdioClient) => client.initialize().then(() => client.listToolNames());
  yield* timeProcess('wrap', [speculate, 'wrap', '--', ...server], {
    'until the tools are listed': listTools,
    '200 calls': async (client) => {
      for (let call = 0; call < 200; call++)
        await client.callToolForJson(call % 2 ? 'get_0' : 'list_items', { id: `${call}` });
    },
  });
  const sidecar = spawn(process.execPath, [getProgramPath('sidecar')], { cwd: fixture.project, env: fixture.env });
  const host = createLineRpc<SidecarCalls, object>(sidecar.stdout, sidecar.stdin, {});
  yield ["a session's host, until it answers", await measureMs(() => host.stats())];
  sidecar.stdin.end();
  await once(sidecar, 'exit');
  yield* timeProcess('serve', [speculate, 'serve', '--config', config], {
    'until the tool is listed': listTools,
    'the first check': async (client) => {
      const { result, line } = await client.callTool('prefetch_verify', { kind: 'test' });
      assert(result && !result.isError, line);
    },
  });
}

async function measureMinMs(action: () => unknown): Promise<number> {
  return Math.min(await measureMs(action), await measureMs(action), await measureMs(action));
}
