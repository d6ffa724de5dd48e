// Runs one script in a real client, in one arm.
import { writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import { parseShellCall } from '../../src/shell/shell-call.ts';
import type { Summary } from '../../src/stats/summary.ts';
import { GrantStore } from '../../src/store/grants.ts';
import type { Agent, Step } from '../../test/harness/agent.ts';
import { createClaudeHarness } from '../../test/harness/claude.ts';
import { runSpeculate } from '../../test/harness/cli.ts';
import { createCodexHarness } from '../../test/harness/codex.ts';
import type { Scope } from '../../test/harness/files.ts';
import type { Fixture } from '../../test/harness/fixture.ts';
import { createSettings } from '../../test/harness/recorded-session.ts';
import { prepareSession } from '../../test/harness/session.ts';
import { readTrace } from '../../test/harness/trace.ts';
import type { Arm, CallRecord, ClaimedStats, Client, SessionRecord } from './records.ts';
import type { Script, ScriptedCall } from './script.ts';
import { spexHistoryName } from './spex-predictors.ts';
import { sum } from './statistics.ts';
import { digestFiles } from './workspace.ts';

/** About 50 tokens a second. */
const charactersPerMs = 0.2;
const chunkLength = 16;
/** Before the first and after the last measured call, for the client's startup work and its last events. */
const idleMs = 1000;
const sessionTimeoutMs = 15 * 60_000;

export interface SessionPlan {
  fixture: Fixture;
  script: Script;
  client: Client;
  arm: Arm;
  /** The CLI whose `run` launches the client. Unset in the plain arm. */
  programPath?: string;
}

type Measurements = Omit<SessionRecord, 'project' | 'client' | 'sessionIndex' | 'origin' | 'arm'>;

export async function runScriptedSession(scope: Scope, plan: SessionPlan): Promise<Measurements> {
  const { fixture, script, client, arm, programPath } = plan;
  if (arm !== 'plain') await importHistory(plan);

  let streamEndsAt = 0;
  /** Streams at the model's rate, and faster if the recorded think time is too short for that. */
  async function* streamChunks(input: string) {
    const startedAt = performance.now();
    const durationMs = Math.min(input.length / charactersPerMs, streamEndsAt - startedAt);
    for (let offset = 0; offset < input.length; offset += chunkLength) {
      const dueAt = startedAt + durationMs * Math.min(1, (offset + chunkLength) / input.length);
      if (dueAt > performance.now()) await sleep(dueAt - performance.now());
      yield input.slice(offset, offset + chunkLength);
    }
  }

  const calls: CallRecord[] = [];
  let taskMs = 0;
  async function playScript(agent: Agent): Promise<void> {
    await agent.shell('git status --short');
    await sleep(idleMs);
    const startedAt = performance.now();
    for (const call of script.calls) {
      const { thinkMs } = call;
      const [input, text] = call.type === 'edit' ? [call.path, call.text] : [call.line, call.line];
      streamEndsAt = performance.now() + thinkMs;
      await sleep(Math.max(0, thinkMs - (text.length + 64) / charactersPerMs));
      const { output = '', failed = true } = (await agent.callInParallel(...createSteps(call, plan))).at(-1) ?? {};
      const waitMs = Math.round(performance.now() - streamEndsAt);
      calls.push({ input, checkCount: call.type === 'line' ? call.checkCount : 0, thinkMs, waitMs, failed, output });
    }
    taskMs = Math.round(performance.now() - startedAt);
    await sleep(idleMs);
  }

  // Codex users must make these writable, or Go and Cargo cannot use their caches in its sandbox.
  const sandbox = { writable_roots: [join(fixture.home, '.cache'), join(fixture.home, '.cargo')] };
  const harness =
    client === 'claude'
      ? createClaudeHarness({ streamChunks })
      : createCodexHarness({ streamChunks, config: { sandbox_workspace_write: sandbox } });
  if (!harness.binary) throw new Error(`${client} is not installed in test/tools. Run npm run pretest.`);
  const options = { clientArgs: client === 'codex' ? ['--json'] : [] };
  const { argv, env, conversation } = await prepareSession(scope, harness, fixture, options, playScript);
  const [file, ...args] = programPath ? [process.execPath, programPath, 'run', client, '--', ...argv.slice(1)] : argv;
  const cpuMsBefore = readMachineCpuMs();
  const { exitCode, stdout, stderr, durationMs } = await execa(file as string, args, {
    cwd: fixture.project,
    env,
    extendEnv: false,
    stdin: 'ignore',
    reject: false,
    timeout: sessionTimeoutMs,
  });
  const machineCpuMs = readMachineCpuMs() - cpuMsBefore;
  if (!conversation.outcome) throw new Error(`${client} exited early with code ${exitCode}:\n${stdout}\n${stderr}`);
  if ('error' in conversation.outcome) throw conversation.outcome.error;
  return {
    taskMs,
    processMs: Math.round(durationMs),
    machineCpuMs,
    calls,
    exitCodes: [...stdout.matchAll(/(?<!\\)"exit_code":(-?\d+)/g)].map(([, code]) => Number(code)),
    files: await digestFiles(fixture),
    stats: arm === 'plain' ? undefined : await readStats(fixture),
    jobEvents: listJobEvents(fixture),
  };
}

/** The last step gives the call's result. */
function createSteps(call: ScriptedCall, { client, fixture }: SessionPlan): Step[] {
  if (call.type === 'line') {
    const args = { command: call.line, description: 'Run the next step of the task and show its output' };
    return [
      client === 'claude'
        ? { kind: 'native', tool: 'Bash', args }
        : { kind: 'shell', line: call.line, yieldMs: 120_000 },
    ];
  }
  const write: Step = { kind: 'write', path: call.path, text: call.text };
  // Claude Code rejects a write to a file that a shell command has changed since it was last read.
  const read: Step = { kind: 'native', tool: 'Read', args: { file_path: join(fixture.project, call.path) } };
  return client === 'claude' ? [read, write] : [write];
}

/** Sets up a returning user: the history is learned, and a check has run in the workspace. */
async function importHistory({ fixture, script: { history }, arm }: SessionPlan): Promise<void> {
  await new GrantStore(createSettings(fixture.state), fixture.project).record({ kind: 'check-ran' });
  if (arm === 'spex') {
    const observations = history
      .flatMap(({ events }) => events.filter((event) => event.type === 'call' && event.kind === 'shell'))
      .flatMap((event) => {
        if (event.type !== 'call') return [];
        // Without an effect, a past edit starts no job in this session.
        const call = { ...parseShellCall(String(event.args.command), fixture.project), effect: 'none' };
        return call.checks.length > 0 ? { type: 'call-finished', call, ms: event.ms } : [];
      });
    return writeFileSync(join(fixture.state, spexHistoryName), JSON.stringify(observations));
  }
  const historyPath = join(fixture.root, 'history.jsonl');
  writeFileSync(historyPath, history.map((session) => `${JSON.stringify(session)}\n`).join(''));
  await runCli(fixture, ['learn', historyPath]);
}

async function readStats(fixture: Fixture): Promise<ClaimedStats> {
  const { checks, missReasons }: Summary = JSON.parse(await runCli(fixture, ['stats', '--json']));
  return {
    savedMs: checks.savedMs,
    servedCount: checks.hits + checks.joins,
    wastedCpuMs: checks.wastedCpuMs,
    missReasons: Object.fromEntries(missReasons.map(({ reason, count }) => [reason, count])),
  };
}

async function runCli(fixture: Fixture, args: string[]): Promise<string> {
  const { failed, stdout, all } = await runSpeculate(fixture, args);
  if (failed) throw new Error(`speculate ${args[0]} failed: ${all}`);
  return stdout;
}

function listJobEvents(fixture: Fixture): string[] {
  return readTrace(fixture).flatMap((entry) => {
    if (entry.type === 'call' || entry.type === 'guess' || !('work' in entry)) return [];
    const reason = 'reason' in entry ? [entry.reason, entry.detail ?? []] : [];
    return [`${Math.round(entry.at)} ms`, entry.type, JSON.stringify(entry.work), ...reason].flat().join(' ');
  });
}

function readMachineCpuMs(): number {
  return sum(cpus(), ({ times }) => times.user + times.nice + times.sys + times.irq);
}
