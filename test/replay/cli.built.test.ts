import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { clients } from '../../src/clients/registry.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import { getProgramPath } from '../../src/platform/package-files.ts';
import type { CheckCommand } from '../../src/predict/checks/command.ts';
import { DurationModel } from '../../src/predict/checks/durations.ts';
import { CommandFrequencies } from '../../src/predict/checks/frequencies.ts';
import { estimateSavings } from '../../src/replay/estimate.ts';
import { SessionReader } from '../../src/replay/history/session-reader.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { createTempDirectory, type Scope, writeFiles } from '../harness/files.ts';
import { createFixture, readFiles } from '../harness/fixture.ts';
import { ClaudeTranscript, toJsonLines } from '../harness/transcripts.ts';

function createHistoryFixture(scope: Scope, { command = 'npm test', script = 'touch ran' } = {}) {
  const fixture = createFixture(scope, { 'package.json': JSON.stringify({ scripts: { test: script } }) });
  const transcript = new ClaudeTranscript('one', fixture.project).addPrompt('a private wish').addEditLoop(20, command);
  const file = '.claude/projects/shop/one.jsonl';
  const saveTranscript = () => writeFiles(fixture.home, { [file]: `${transcript.text}broken\n` });
  const runCli = (...args: string[]) =>
    execa(process.execPath, [getProgramPath('speculate'), ...args], {
      env: fixture.env,
      extendEnv: false,
      reject: false,
    });
  const runCliJson = async (...args: string[]) => JSON.parse((await runCli(...args, '--json')).stdout);
  saveTranscript();
  return {
    ...fixture,
    transcript,
    path: join(fixture.home, file),
    saveTranscript,
    runCli,
    runCliJson,
  };
}

test('replay reports each project of the history, without running a command or storing a model', async (context) => {
  const { runCli, runCliJson, project, state } = createHistoryFixture(context, { command: 'TOKEN=hunter2 npm test' });
  const { stdout } = await runCli('replay');
  for (const expectedText of [
    project,
    '2 min 40 s for 20 checks',
    'CPU',
    'TOKEN=*** npm test',
    'estimate',
    'Skipped 1 ',
  ]) {
    expect(stdout).toContain(expectedText);
  }
  const report = await runCliJson('replay');
  expect(report).toMatchObject({ skippedLines: 1, projects: [{ workspace: project, checks: { waitMs: 160_000 } }] });
  expect(report.checks.hiddenMs).toBeGreaterThan(60_000);
  expect(stdout + JSON.stringify(report)).not.toContain('hunter2');
  expect([existsSync(join(project, 'ran')), existsSync(join(state, 'speculate.db'))]).toEqual([false, false]);
});

test('replay starts no job for a check whose script is a watcher', async (context) => {
  const { runCliJson } = createHistoryFixture(context, { script: 'jest --watch' });
  expect((await runCliJson('replay')).checks).toMatchObject({ calls: 20, started: 0 });
});

test('without isolation, current savings include only allowed checks, and never builds', async (context) => {
  const estimateLocalSavings = async (command: string, isAllowed: boolean) => {
    const sessions = new SessionReader([createHistoryFixture(context, { command }).path], clients).readSessions();
    return (
      await estimateSavings(sessions, { settings: defaultSettings, isAllowedInPlace: () => isAllowed, onSession() {} })
    ).hiddenHere;
  };
  const before = await estimateLocalSavings('npm test', false);
  expect(before.nowMs).toBe(0);
  expect(before.afterAllowMs).toBeGreaterThan(0);
  expect((await estimateLocalSavings('npm test', true)).nowMs).toBe(before.afterAllowMs);
  expect(await estimateLocalSavings('npm run build', false)).toEqual({ nowMs: 0, afterAllowMs: 0 });
});

test('replay accepts traces and transcripts together, and writes their decisions', async (context) => {
  const { runCliJson, path, root } = createHistoryFixture(context);
  const script = { type: 'call', at: 0, ms: 900, kind: 'shell', args: { command: 'cat > a <heredoc:1f>\nmake' } };
  writeFiles(root, {
    't.jsonl': toJsonLines([{ id: 't', agent: 'codex', workspace: 'w', timed: true, events: [script] }]),
  });
  const report = await runCliJson('replay', join(root, 't.jsonl'), path, '--decisions', join(root, 'jobs'));
  const jobs = readFileSync(join(root, 'jobs'), 'utf8').trim().split('\n');
  expect(report).toMatchObject({ sessions: 2, checks: { calls: 21, started: jobs.length } });
  expect(JSON.parse(jobs.at(-1) ?? '')).toMatchObject({ session: 'one', kind: 'check', command: 'npm test' });
});

test('replay names invalid input in its error, and overwrites no file', async (context) => {
  const { runCli, path, project } = createHistoryFixture(context);
  const before = readFileSync(path, 'utf8');
  const cases = [
    [['missing.jsonl'], 'missing.jsonl: there is no such file'],
    [[join(project, 'package.json')], 'No line of'],
    [[path, '--decisions', path], 'one of the files to replay'],
  ] as const;
  for (const [args, message] of cases) {
    expect(await runCli('replay', ...args)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(message) });
  }
  expect(readFileSync(path, 'utf8')).toBe(before);
});

test('deeply nested arguments or a non-string workspace affect only that call or line', async (context) => {
  const { runCliJson, root, path } = createHistoryFixture(context);
  const deepJson = `{"a":${'['.repeat(20_000)}${']'.repeat(20_000)}}`;
  const toolUse = { type: 'tool_use', id: 'deep', name: 'mcp__a__get', input: 'DEEP' };
  const call = { type: 'call', at: 0, ms: 900, kind: 'mcp', server: 'a', tool: 'get', args: {} };
  const trace = { id: 't', agent: 'codex', workspace: 'w', timed: true, readOnly: { a: ['get'] }, events: [call] };
  const rows = [
    { type: 'assistant', timestamp: '2027-01-01T00:00:00Z', message: { content: [toolUse] } },
    { ...trace, events: [{ ...call, args: 'DEEP' }] },
    { ...trace, workspace: 5 },
  ];
  writeFiles(root, { 'odd.jsonl': toJsonLines(rows).replaceAll('"DEEP"', deepJson) });
  for (const command of ['replay', 'learn']) {
    expect(await runCliJson(command, join(root, 'odd.jsonl'), path)).toMatchObject({ sessions: 2, skippedLines: 3 });
  }
});

test('with no history, replay and learn print the searched directories', async (context) => {
  const { env } = createFixture(context);
  for (const command of ['replay', 'learn']) {
    const { stdout } = await execa(process.execPath, [getProgramPath('speculate'), command], { env, extendEnv: false });
    expect(stdout).toContain(join('.codex', 'sessions'));
  }
});

test('learn counts each call once, stores no secret and grants nothing', async (context) => {
  const { runCliJson, runCli, transcript, saveTranscript, state } = createHistoryFixture(context, {
    command: 'TOKEN=hunter2 npm test',
  });
  const concurrentResults = await Promise.all([runCliJson('learn'), runCliJson('learn')]);
  expect(concurrentResults.map(({ sessions }) => sessions).sort()).toEqual([0, 1]);
  expect(concurrentResults.flatMap(({ projects }) => projects)).toMatchObject([{ checks: 20 }]);
  const storedFiles = readFiles(state);
  expect(Object.keys(storedFiles).filter((name) => !name.startsWith('speculate.db'))).toEqual([]);
  expect(JSON.stringify(storedFiles)).not.toMatch(/hunter2|private wish/);

  transcript.addEditLoop(3);
  saveTranscript();
  expect((await runCliJson('learn')).projects).toMatchObject([{ checks: 3 }]);
  await runCli('memory', 'clear', '--all');
  expect((await runCliJson('learn')).projects).toMatchObject([{ checks: 23 }]);
});

test('learn updates the waste budget, and records no duration for a simulated job', async (context) => {
  const { runCli, state, project } = createHistoryFixture(context);
  await runCli('learn');
  const settings = { ...defaultSettings, state: { ...defaultSettings.state, path: state } };
  const modelState = new ModelStore(settings).getWorkspaceState(project);
  const [hiddenMs] = modelState.get('budget normal') ?? [];
  expect(hiddenMs).toBeGreaterThan(60_000);
  const command = new CommandFrequencies(modelState).commands[0] as CheckCommand;
  expect(new DurationModel(modelState).getTiming(command)).toEqual({
    expectedMs: expect.closeTo(8000, -1),
    jobMs: undefined,
  });
});

test('replay probes whether this machine can isolate checks', async (context) => {
  const { env, tmp } = createHistoryFixture(context);
  const withoutBubblewrap = { env: { ...env, PATH: tmp }, extendEnv: false };
  const { stdout } = await execa(process.execPath, [getProgramPath('speculate'), 'replay'], withoutBubblewrap);
  expect(stdout).toMatch(/On this machine now +0.*After allow.*cannot isolate checks: /s);
});

test("a model learned under a server's name is inherited once by that server's live identity", async (context) => {
  const settings = { ...defaultSettings, state: { ...defaultSettings.state, path: createTempDirectory(context) } };
  const openStore = () => new ModelStore(settings, () => now);
  const now = Date.now();
  for (const identity of ['tracker', 'tracker#0a1b', 'tracker#0a1b']) {
    const store = openStore();
    store.getServerState(identity).add('list then get', [1]);
    await store.save();
  }
  const counts = ['tracker#0a1b', 'tracker', 'wiki#0a1b'].map((name) =>
    openStore().getServerState(name).get('list then get'),
  );
  expect(counts).toEqual([[3], [1], undefined]);
});
