import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { type StreamSignal, StreamSignalMerger } from '../../../src/host/stream-signals.ts';
import { ExchangeParser } from '../../../src/integration/model-relay/exchange-parser.ts';
import { parseShellCall } from '../../../src/shell/shell-call.ts';
import { toObject } from '../../../src/util/json.ts';
import { createScriptEvents, createToolUseEvents, messagesRequest, parsePartialCalls } from './harness.ts';

const createShellCall = (line: string, workdir?: string) => ({ kind: 'shell' as const, line, workdir });
const createEditCall = (...paths: string[]) => ({ kind: 'edit' as const, paths });

function parseSignals(request: object, events: object[] = [], subagent?: string): StreamSignal[] {
  const signals: StreamSignal[] = [];
  const parser = new ExchangeParser({ subagent }, parsePartialCalls, (signal) => signals.push(signal));
  parser.parseRequest(toObject(request));
  for (const event of events) parser.parseEvent(toObject(event));
  return signals;
}

describe('a call that is being streamed', () => {
  test.for([
    ['Bash', '{"command": "npm te', []],
    ['Bash', '{"description": "x", "command": "npm test"', [createShellCall('npm test')]],
    ['Write', '{"file_path": "/a b.ts", "content": "const', [createEditCall('/a b.ts')]],
    ['Read', '{"file_path": "/a.ts"}', []],
    ['exec_command', '{"cmd": "make", "yield_time_ms": 5', []],
    ['exec_command', '{"cmd": "make", "prefix_rule": ["a"], "workdir": "pkg"', [createShellCall('make', 'pkg')]],
    ['exec_command', '{"cmd": "make", "workdir": null}', [createShellCall('make')]],
    ['apply_patch', '*** Begin Patch\n*** Update File: a.ts\n+x\n*** Add File: b.t', [createEditCall('a.ts')]],
    [
      'exec',
      "const p = \"*** Begin Patch\\n*** Add File: a.md\\n+tools.exec_command({cmd:'x'})",
      [createEditCall('a.md')],
    ],
    [
      'exec',
      "tools.exec_command({cmd: 'a \\'b\\'',\n}); tools.exec_command({cmd: `c`})",
      [createShellCall("a 'b'"), createShellCall('c')],
    ],
    ['exec', 'tools.exec_command({cmd: "make " + target})', []],
    ['exec', 'tools.exec_command({cmd: `make $\u007btarget}`})', []],
    ['exec', 'tools.exec_command({cmd: "make", workdir: root})', []],
    ['exec', 'tools.exec_command({cmd: "make", workdir: "a" + b})', []],
    ['exec', '// tools.exec_command({cmd: "a"})\ntext(\'tools.exec_command({cmd: "b"})', []],
  ] as const)('%s: %s', ([tool, text, partialCalls]) => {
    expect(parsePartialCalls(tool, text)).toEqual(partialCalls);
  });

  test('reports its exact command once, for any chunk size', async () => {
    const lines = fc.string({ unit: fc.constantFrom(...'ab "\'\\\n\t\u0001`$é😀{}:,') });
    const property = fc.property(lines, fc.integer({ min: 1, max: 9 }), (line, chunkSize) => {
      const splitIntoChunks = (text: string) => text.match(new RegExp(`.{1,${chunkSize}}`, 'gs')) ?? [];
      const streams = [
        createToolUseEvents(
          't',
          'Bash',
          ...splitIntoChunks(JSON.stringify({ command: line, description: '"command": "no"' })),
        ),
        createScriptEvents('t', ...splitIntoChunks(`await tools.exec_command(${JSON.stringify({ cmd: line })})`)),
      ];
      for (const events of streams) expect(parseSignals({}, events)).toMatchObject([{ id: 't', call: { line } }]);
    });
    await fc.assert(property, { seed: 8, numRuns: 300 });
  });

  test('no event of any shape throws', async () => {
    const types = fc.constantFrom('content_block_start', 'content_block_delta', 'response.output_item.added', 'error');
    const [content_block, delta, item, messages] = Array(4).fill(fc.jsonValue());
    const events = fc.array(fc.record({ type: types, content_block, delta, item }));
    const property = fc.property(fc.record({ messages, tools: messages }), events, (request, events) => {
      expect(() => parseSignals(request, events)).not.toThrow();
    });
    await fc.assert(property, { seed: 8 });
  });
});

test('a prompt is the latest user text in the main conversation', () => {
  const listPrompts = (request: object, subagent?: string) =>
    parseSignals({ ...messagesRequest, ...request }, [], subagent).flatMap((signal) =>
      'text' in signal ? signal.text : [],
    );
  const createUserMessage = (...content: object[]) => ({ role: 'user', content });
  const userMessage = createUserMessage({ text: '<system-reminder>\nx</system-reminder>' }, { text: 'go' });
  expect(listPrompts({ messages: [userMessage, { role: 'system', content: 'x' }] })).toEqual(['go']);
  expect(
    listPrompts({ messages: [userMessage, createUserMessage({ type: 'tool_result' }, { text: 'note' })] }),
  ).toEqual([]);
  expect(listPrompts({ messages: undefined, input: [userMessage, { type: 'function_call_output' }] })).toEqual([]);
  expect([listPrompts({ tools: [] }), listPrompts({}, 'agent-1')]).toEqual([[], []]);
});

describe('at the host', () => {
  const createSignal = (id: string, line: string, thread = '') =>
    ({ type: 'partial-call', thread, id, call: createShellCall(line) }) as const;
  const createStartEvent = (id: string, line: string) =>
    ({ type: 'call-started', id, call: parseShellCall(line, '/p') }) as const;

  test('each partial call starts under its id or is withdrawn', async () => {
    const merger = new StreamSignalMerger('/p');
    const partialCalls = [
      createSignal('a', 'make a'),
      createSignal('b', 'make b'),
      createSignal('c', 'make c'),
      createSignal('d', 'make d', 'sub'),
    ];
    for (const signal of partialCalls) await merger.onSignal(signal);
    expect(merger.onClientEvent(createStartEvent('a', 'make a'))).toEqual([]);
    expect(merger.onClientEvent(createStartEvent('nested-1', 'make c'))).toEqual([{ type: 'call-withdrawn', id: 'c' }]);
    expect(await merger.onSignal({ type: 'response-ended', thread: '' })).toEqual([
      { type: 'call-withdrawn', id: 'b' },
    ]);
  });

  test('an event type that the client reports is not reported twice', async () => {
    const merger = new StreamSignalMerger('/p');
    const signals = [{ type: 'prompt', text: 'go' }, createSignal('a', 'make')] as const;
    const listEvents = async () => (await Promise.all(signals.map((signal) => merger.onSignal(signal)))).flat();
    expect(await listEvents()).toMatchObject([{ text: 'go' }, { type: 'call-streaming', call: { cwd: '/p' } }]);
    merger.onClientEvent({ type: 'prompt', text: 'go' });
    merger.onClientEvent({ ...createStartEvent('a', 'make'), type: 'call-streaming' });
    expect(await listEvents()).toEqual([]);
  });
});
