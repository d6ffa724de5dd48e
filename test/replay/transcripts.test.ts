import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { toBuiltInCall } from '../../src/clients/claude/session/calls.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import { TraceCallMapper } from '../../src/replay/recorded-calls.ts';
import { Replay } from '../../src/replay/replay.ts';
import type { TraceSession } from '../../src/replay/trace-format.ts';
import { createTempDirectory, type Scope } from '../harness/files.ts';
import { requireProgram } from '../harness/requirements.ts';
import { ClaudeTranscript, importSessions, listCalls, toJsonLines } from '../harness/transcripts.ts';

const cwd = '/code/shop';
const importText = (scope: Scope, text: string) => importSessions(createTempDirectory(scope, { 'a.jsonl': text }));
const listCallTimes = async (scope: Scope, text: string) =>
  listCalls((await importText(scope, text)).sessions[0]).map(({ at, ms }) => [at, ms]);
const createTranscript = (id = 'one') => new ClaudeTranscript(id, cwd).addPrompt('go');

describe('Claude Code', () => {
  test('a queued call is timed from the end of its predecessor', async (context) => {
    const { text } = createTranscript()
      .addToolUse('a', 'Bash', { command: 'npm run lint' })
      .addToolUse('b', 'Bash', { command: 'npm test' })
      .advanceClock(2000)
      .addResult('a')
      .advanceClock(5000)
      .addResult('b');
    expect(await listCallTimes(context, text)).toEqual([
      [0, 2000],
      [0, 5000],
    ]);
  });

  test('dialog time is excluded if progress rows or the timeout reveal it', async (context) => {
    const { text } = createTranscript()
      .addToolUse('a', 'Bash', { command: 'npm test' })
      .advanceClock(50_000)
      .addRow('progress', { parentToolUseID: 'a', data: { type: 'bash_progress', elapsedTimeSeconds: 3 } })
      .addResult('a')
      .addCall('Bash', { command: 'npm test', timeout: 10_000 }, 3_600_000);
    expect(await listCallTimes(context, text)).toEqual([
      [46_000, 4000],
      [3_640_000, 10_000],
    ]);
  });

  test('background and unfinished calls have no duration, and a denied call is removed', async (context) => {
    const { text } = createTranscript()
      .addCall('Bash', { command: 'npm test', run_in_background: true }, 30)
      .addToolUse('a', 'Edit', { file_path: '/a' })
      .addResult('a', "The user doesn't want to proceed with this tool use.", {}, true)
      .addToolUse('b', 'Bash', { command: 'npm test' });
    expect(await listCallTimes(context, text)).toEqual([
      [0, null],
      [30, null],
    ]);
  });

  test('a subagent within an old transcript is a separate session', async (context) => {
    const sidechain = { isSidechain: true };
    const { text } = createTranscript()
      .addToolUse('a', 'Task', { subagent_type: 'Explore', prompt: 'look' })
      .addPrompt('look', sidechain)
      .addToolUse('b', 'Grep', {}, sidechain)
      .addResult('b', '', sidechain)
      .addResult('a');
    const { sessions } = await importText(context, text);
    expect(sessions.map((session) => [session.id, listCalls(session).map(({ tool }) => tool)])).toEqual([
      ['one', ['Task']],
      ['one/subagent', ['Grep']],
    ]);
  });

  test('history copied into a resumed session counts once', async (context) => {
    const firstTranscript = createTranscript().addEditLoop(2);
    const resumed = new ClaudeTranscript('two', cwd, firstTranscript.nowMs + 1000).addPrompt('more').addEditLoop(1);
    const { sessions } = await importSessions(
      createTempDirectory(context, { 'a.jsonl': firstTranscript.text, 'b.jsonl': firstTranscript.text + resumed.text }),
    );
    expect(sessions.map(({ id, events }) => [id, events.length])).toEqual([
      ['one', 5],
      ['two', 3],
    ]);
  });

  test('only tools that are named like reads count as read-only', async (context) => {
    const { text } = createTranscript()
      .addCall('mcp__git_hub__get_issue', {}, 9)
      .addCall('mcp__git_hub__close_issue', {}, 9);
    expect((await importText(context, text)).sessions[0]?.readOnly).toEqual({ git_hub: ['get_issue'] });
  });

  test('a session above the size limit is split without losing a call', async (context) => {
    const { sessions } = await importText(
      context,
      createTranscript().addEditLoop(4000, 'npm test', 'x'.repeat(2000)).text,
    );
    expect(sessions.length).toBeGreaterThan(1);
    expect(sessions.flatMap(listCalls).filter(({ ms }) => ms !== null)).toHaveLength(8000);
  });
  test.for([
    ['Agent', 'general-purpose', true],
    ['Task', 'general-purpose', true],
    ['Agent', 'Explore', false],
    ['WebSearch', null, false],
  ] as const)(
    'a %s call with subagent type %s invalidates a job: %s',
    async ([tool, type, isInvalidating], context) => {
      const transcript = createTranscript()
        .addEditLoop(10)
        .addCall('Edit', { file_path: 'src/a.ts' }, 20)
        .advanceClock(1000);
      transcript
        .addCall(tool, { subagent_type: type }, 100)
        .advanceClock(5000)
        .addCall('Bash', { command: 'npm test' }, 8000);
      const [session] = (await importText(context, transcript.text)).sessions as [TraceSession];
      const { jobs } = new Replay({ settings: defaultSettings }).simulate(session);
      const editIndex = session.events.length - 3;
      expect(session.queuesCalls).toBe(true);
      expect(jobs.find(({ after }) => after === editIndex)?.servedTo).toBe(isInvalidating ? null : editIndex + 2);
    },
  );
});

test.for(['Monitor', 'TaskStop', 'AskUserQuestion'])(
  'replay maps %s to the same call as a live session',
  async (tool, context) => {
    const [session] = (await importText(context, createTranscript().addCall(tool, {}, 100).text)).sessions as [
      TraceSession,
    ];
    const calls = listCalls(session).map((call) => new TraceCallMapper(session, new Set()).toEngineCall(call));
    expect(calls).toEqual([toBuiltInCall({ tool, input: {}, cwd })]);
  },
);

describe('older Codex rollouts', () => {
  const createRow = (seconds: number, type: string, payload: object) => ({
    timestamp: new Date(seconds * 1000),
    type,
    payload,
  });
  const createCall = (id: string, name: string, args: object) => ({
    type: 'function_call',
    call_id: id,
    name,
    arguments: JSON.stringify(args),
  });
  const createOutput = (id: string, text: string) => ({ type: 'function_call_output', call_id: id, output: text });
  const jsonOutput = JSON.stringify({ output: '1 failed', metadata: { exit_code: 1, duration_seconds: 2 } });
  const shellCall = createCall('a', 'shell', { command: ['bash', '-lc', 'npm test'], workdir: 'web' });

  test('imports call and output pairs, and merges a yielded command with its polls', async (context) => {
    const items: [number, object][] = [
      [1, shellCall],
      [10, createOutput('a', jsonOutput)],
      [
        11,
        createCall('b', 'shell', { command: ['apply_patch', '*** Begin Patch\n*** Update File: a.ts\n*** End Patch'] }),
      ],
      [11, createOutput('b', 'Done')],
      [12, createCall('c', 'exec_command', { cmd: 'make' })],
      [13, createOutput('c', 'Chunk ID: 1\nWall time: 1.0 seconds\nProcess running with session ID 7\nOutput:\n')],
      [15, createCall('d', 'write_stdin', { session_id: 7, chars: '' })],
      [20, createOutput('d', 'Chunk ID: 2\nWall time: 5.0 seconds\nProcess exited with code 0\nOutput:\nbuilt')],
      [21, createCall('e', 'mcp__docs__search', { q: 'x' })],
      [22, createOutput('e', 'found')],
      [23, createCall('f', 'shell_command', { command: 'npm test' })],
      [60, createOutput('f', 'exec command rejected by user')],
    ];
    const rows = [
      createRow(0, 'session_meta', { id: 'old', cwd }),
      createRow(0, 'event_msg', { type: 'user_message', message: 'go' }),
      ...items.map(([seconds, item]) => createRow(seconds, 'response_item', item)),
    ];
    expect((await importText(context, toJsonLines(rows))).sessions[0]?.events).toMatchObject([
      { type: 'prompt', text: 'go' },
      { at: 8000, ms: 2000, args: { command: 'npm test', cwd: `${cwd}/web` }, error: true, result: '1 failed' },
      { kind: 'edit', args: { paths: [`${cwd}/a.ts`] } },
      { at: 12_000, ms: 8000, args: { command: 'make' }, error: false, result: 'built' },
      { kind: 'mcp', server: 'docs', tool: 'search', args: { q: 'x' }, ms: 1000 },
    ]);
  });

  test('imports bare items without timestamps', async (context) => {
    const createUserMessage = (text: string) => ({
      type: 'message',
      role: 'user',
      content: [{ type: 'input_text', text }],
    });
    const rows = [
      { id: 'oldest', timestamp: new Date(0), instructions: null },
      { record_type: 'state' },
      createUserMessage(`<environment_context>\n  <cwd>${cwd}</cwd>\n</environment_context>`),
      createUserMessage('go'),
      shellCall,
      createOutput('a', jsonOutput),
    ];
    const { sessions, reader } = await importText(context, toJsonLines(rows));
    expect(sessions).toMatchObject([{ id: 'oldest', cwd, events: [{ text: 'go' }, { at: 4000, ms: 2000 }] }]);
    expect(reader.skippedLines).toBe(0);
  });
});

describe('files', () => {
  const { text } = createTranscript().addEditLoop(300, 'npm test', 'é→'.repeat(200));

  test('gzip, Zstandard, a BOM and CRLF produce the same session', async (context) => {
    const dir = createTempDirectory(context, {
      'a.jsonl': text,
      'b.jsonl': `\uFEFF${text.replaceAll('\n', '\r\n')}\r\n`,
    });
    writeFileSync(join(dir, 'a.jsonl.gz'), gzipSync(text));
    execFileSync(requireProgram(context, 'zstd'), ['--quiet', join(dir, 'a.jsonl')]);
    const { sessions } = await importSessions(join(dir, 'a.jsonl'));
    expect(listCalls(sessions[0])).toHaveLength(600);
    for (const name of ['b.jsonl', 'a.jsonl.gz', 'a.jsonl.zst']) {
      expect((await importSessions(join(dir, name))).sessions).toEqual(sessions);
    }
  });

  test('invalid and unknown lines are skipped and counted', async (context) => {
    const invalidLines = '{"type":"user"\nnull\n[1]\n{"type":"new-thing"}\n{"type":"summary"}\n\n';
    const { sessions, reader } = await importText(context, `${invalidLines}${text}{"type":"assis`);
    expect([listCalls(sessions[0]).length, reader.skippedLines]).toEqual([600, 5]);
  });

  test('a corrupt archive is reported, and the other files are still read', async (context) => {
    const dir = createTempDirectory(context, {
      'a.jsonl.zst': 'not an archive, but some text',
      'b.jsonl.gz': 'nor this',
      'c.jsonl': text,
    });
    const { sessions, reader } = await importSessions(dir);
    expect(sessions).toHaveLength(1);
    expect(reader.errors).toEqual([expect.stringContaining('a.jsonl.zst'), expect.stringContaining('b.jsonl.gz')]);
  });

  test('a field of the wrong type never stops an import or its replay', async (context) => {
    const item = {
      type: 'CommandExecution',
      id: 'i',
      command: ['sh', '-c', 'make'],
      cwd: 'file:///a%',
      duration: { secs: 1 },
    };
    const rows = [
      ...createTranscript().addEditLoop(1).addCall('mcp__a__get', { id: 1 }, 90).rows,
      { timestamp: '2026-01-01', type: 'event_msg', payload: { type: 'item_completed', item, started_at_ms: 1 } },
      { type: 'response_item', payload: { type: 'function_call', call_id: 'a', name: 'shell', arguments: '{}' } },
      { type: 'response_item', payload: { type: 'function_call_output', call_id: 'a', output: '' } },
    ];
    const samples = await fc.sample(fc.tuple(fc.nat(12), fc.jsonValue({ maxDepth: 1 })), { seed: 3, numRuns: 200 });
    const files = samples.map(([offset, invalidValue], index) => {
      let fieldCount = offset;
      const corruptRows = rows.map((entry) =>
        JSON.stringify(entry, (key, value) => (key && ++fieldCount % 13 === 0 ? invalidValue : value)),
      );
      return [`${index}.jsonl`, corruptRows.join('\n').replaceAll('"one-', `"${index}-`)];
    });
    const { sessions, reader } = await importSessions(createTempDirectory(context, Object.fromEntries(files)));
    const replay = new Replay({ settings: defaultSettings });
    expect(sessions.flatMap((session) => replay.simulate(session).waits).length).toBeGreaterThan(0);
    expect(reader.errors).toEqual([]);
  });
});
