// One real host gets 10,000 calls from a fake of Claude Code's mod, with real shells and isolated runs. Then ten
// sessions of the real clients, which share one state directory, run the edit loop concurrently.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import type { ModCalls, SidecarCalls } from '../src/clients/claude/protocol.ts';
import type { JsonObject } from '../src/engine/operation.ts';
import { defaultSettings } from '../src/engine/settings.ts';
import { formatStartupLine } from '../src/host/ipc/session-address.ts';
import { listDirectoryNames } from '../src/platform/files.ts';
import { getProgramPath } from '../src/platform/package-files.ts';
import { createLineRpc } from '../src/platform/rpc.ts';
import { bashSetups, type ClientSetup, projectFiles, readTestLog } from '../test/e2e/sessions/harness.ts';
import { listFixtureProcesses } from '../test/e2e/sessions/processes.ts';
import { type Scope, writeFiles } from '../test/harness/files.ts';
import { createFixture, type Fixture } from '../test/harness/fixture.ts';
import { runSession } from '../test/harness/session.ts';
import { parseReport } from '../test/harness/trace.ts';
import type { Benchmark, Metric } from './measure.ts';

const rounds = 100;
const callsPerRound = 100;

const benchmarkSoak: Benchmark = async function* (scope) {
  yield* measureOneHost(scope);
  yield* measureTenSessions(scope);
};
export default benchmarkSoak;

async function* measureOneHost(scope: Scope): AsyncIterable<Metric> {
  const fixture = createFixture(scope, { Makefile: 'test:\n\t@sleep 0.15; cp value out; cat out\n' });
  const { project: cwd, state } = fixture;
  const env = { ...fixture.env, CLAUDE_CODE_SESSION_ID: 'soak', CLAUDE_PROJECT_DIR: cwd };
  const countMounts = () => readFileSync('/proc/self/mountinfo', 'utf8').split('\n').length;
  const mountsBefore = countMounts();
  const sidecar = spawn(process.execPath, [getProgramPath('sidecar')], {
    cwd,
    env,
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const read = (args: JsonObject) => sleep(60, { failed: false, text: JSON.stringify(args), callMs: 60 });
  const host = createLineRpc<SidecarCalls, Partial<ModCalls>>(sidecar.stdout, sidecar.stdin, {
    check: async () => ({ decision: 'allow', explicit: true, settings: {} }),
    isSandboxed: async () => false,
    fetch: (_job, _tool, args) => read(args),
    drop() {},
  });
  const tools = ['list_items', 'get_item'].map((name) => ({ name: `mcp__a__${name}`, readOnly: true }));
  await host.serverListed({ name: 'a', transport: 'stdio', tools });
  let calls = 0;
  async function call(tool: string, input: JsonObject, run: () => Promise<string> | string = () => '') {
    const id = `call-${++calls}`;
    const job = await host.started({ id, tool, input, cwd, readOnly: true });
    await host.finished(id, { failed: false, text: job === undefined ? await run() : '' }, 0);
  }
  const startupLine = formatStartupLine(
    { ...defaultSettings, state: { ...defaultSettings.state, path: state } },
    'claude-soak',
  );
  const options = { cwd, env, extendEnv: false, stdin: 'ignore' } as const;
  const runBash = async (line: string) =>
    (await execa('bash', ['-c', `${startupLine}eval '${line}' && :`], options)).stdout;

  const gauges: { megabytes: number; descriptors: number }[] = [];
  let wrongResultCount = 0;
  for (let round = 1; round <= rounds; round++) {
    await host.prompted(`Round ${round}`);
    const id = `item-${round}`;
    await call('mcp__a__list_items', {}, async () => (await read({ items: [{ id }] })).text);
    await call('mcp__a__get_item', { id }, async () => (await read({ id })).text);
    await call('Write', { file_path: 'value' }, () => String(writeFiles(cwd, { value: String(round) })));
    await sleep(300);
    await call('Bash', { command: 'make test 2>&1' }, async () => {
      wrongResultCount += Number((await runBash('make test 2>&1')) !== String(round));
      return '';
    });
    while (calls % callsPerRound)
      await call(calls % 2 ? 'Read' : 'Bash', { file_path: `f${calls}`, command: `cat f${calls}` });
    await host.turnEnded();
    const kilobytes = readFileSync(`/proc/${sidecar.pid}/status`, 'utf8').match(/VmRSS:\s*(\d+)/)?.[1];
    gauges.push({ megabytes: Number(kilobytes) / 1024, descriptors: readdirSync(`/proc/${sidecar.pid}/fd`).length });
  }
  const { checks } = (await host.stats()) as { checks: { hits: number; joins: number } };
  sidecar.stdin.end();
  await once(sidecar, 'exit');

  const computeGrowth = (field: 'megabytes' | 'descriptors') => {
    const computeMinimum = (from: number) => Math.min(...gauges.slice(from, from + 10).map((gauge) => gauge[field]));
    return computeMinimum(rounds - 10) - computeMinimum(rounds / 2 - 10);
  };
  yield { name: `checks served in ${calls} calls, of ${rounds}`, value: checks.hits + checks.joins, unit: '' };
  yield { name: 'wrong results', value: wrongResultCount, unit: '', target: 0 };
  yield {
    name: "the host's peak memory",
    value: Math.max(...gauges.map(({ megabytes }) => megabytes)),
    unit: 'MB',
    target: 100,
  };
  yield { name: 'its growth over the second half', value: computeGrowth('megabytes'), unit: 'MB' };
  yield { name: 'descriptors gained over the second half', value: computeGrowth('descriptors'), unit: '', target: 0 };
  yield {
    name: 'processes, mounts and files left',
    value: countLeaks([fixture], state) + countMounts() - mountsBefore,
    unit: '',
    target: 0,
  };
}

async function* measureTenSessions(scope: Scope): AsyncIterable<Metric> {
  const fixtures = Array.from({ length: 10 }, () => createFixture(scope, projectFiles));
  const { state } = fixtures[0] as Fixture;
  const values = ['1', '2', '3', '4', '42'];
  const sessions = fixtures.map((fixture, index) => {
    const { harness } = bashSetups[index % bashSetups.length] as ClientSetup;
    return runSession(scope, harness, fixture, { run: [], env: { SPECULATE_STATE_DIR: state } }, async (agent) => {
      for (const value of values) {
        await agent.write('value.js', `${value}\n`);
        await sleep(2000 + 300 * index);
        await agent.shell('npm test');
      }
    });
  });
  const served = (await Promise.all(sessions))
    .map(parseReport)
    .reduce((sum, { checks }) => sum + checks.hits + checks.joins, 0);
  const wrongResultCount = fixtures.filter((fixture) => readTestLog(fixture).join() !== values.join()).length;
  yield { name: 'ten sessions: checks served, of 50', value: served, unit: '' };
  yield { name: 'ten sessions: with wrong files', value: wrongResultCount, unit: '', target: 0 };
  yield { name: 'ten sessions: processes and files left', value: countLeaks(fixtures, state), unit: '', target: 0 };
}

function countLeaks(fixtures: readonly Fixture[], state: string): number {
  const files = ['sessions', 'slots', 'shadow'].flatMap((name) => listDirectoryNames(join(state, name)));
  return files.length + fixtures.flatMap(listFixtureProcesses).length;
}
