import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import type { ToolEvent } from '../../src/clients/claude/mod/api.ts';
import { toToolUse } from '../../src/clients/claude/mod/tool-use.ts';
import { readMessages, writeMessage } from '../../src/mcp/jsonrpc/framing.ts';
import { hasRoundTripNumbers, parseBytes, splitElements, splitMembers } from '../../src/mcp/jsonrpc/json-bytes.ts';
import { type Message, parseMessage, parseRequestId, replaceId } from '../../src/mcp/jsonrpc/message.ts';
import { classifyResponse } from '../../src/mcp/prefetch/cache.ts';
import { parseToolCall } from '../../src/mcp/tools.ts';
import { parseResult } from '../../src/predict/reads/rules.ts';

const propertyOptions = { seed: 20260728, numRuns: 300 };
const whitespace = fc.constantFrom('', '', ' ', '\t', ' \r');
/** Runs of up to 300 characters, because the scanner changes its method after 256 bytes of a string. */
const characterRun = fc
  .tuple(fc.constantFrom('x', '\\', '"', '}', ']', ',', ':', '\n', '🙂', '1'), fc.oneof(fc.nat(3), fc.nat(300)))
  .map(([unit, count]) => unit.repeat(count));
const stringText = fc.array(characterRun, { maxLength: 5 }).map((runs) => JSON.stringify(runs.join('')));
const scalarText = fc.oneof(stringText, fc.constantFrom('null', 'true', '-1.0', '1e3', '9007199254740993', '0'));
const padWithWhitespace = (text: fc.Arbitrary<string>) =>
  fc.tuple(whitespace, text, whitespace).map((parts) => parts.join(''));
const { value: valueText } = fc.letrec<{ value: string }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    scalarText,
    fc.array(padWithWhitespace(tie('value')), { maxLength: 3 }).map((items) => `[${items.join()}]`),
    fc
      .array(fc.tuple(padWithWhitespace(stringText), padWithWhitespace(tie('value'))), { maxLength: 3 })
      .map(formatObject),
  ),
}));
const idText = fc.oneof(
  fc.bigInt(-(2n ** 64n), 2n ** 64n).map(String),
  fc.string().map((id) => JSON.stringify(id)),
);
const chunkSizes = fc.array(fc.integer({ min: 1, max: 400 }), { minLength: 1 });

function formatObject(members: (readonly [string, string])[]): string {
  return `{${members.map((member) => member.join(':')).join()}}`;
}

function splitIntoChunks(text: string, sizes: number[]): Buffer[] {
  const bytes = Buffer.from(text);
  const chunks: Buffer[] = [];
  for (let offset = 0; offset < bytes.length; offset += (chunks.at(-1) as Buffer).length) {
    chunks.push(bytes.subarray(offset, offset + (sizes[chunks.length % sizes.length] as number)));
  }
  return chunks;
}

async function readChunks(chunks: Buffer[], maxBytes?: number) {
  const [delivered, responses]: [Message[], Message[]] = [[], []];
  const input = Readable.from(chunks);
  readMessages(
    input,
    { onMessage: (message) => delivered.push(message), sendResponse: (response) => responses.push(response) },
    maxBytes,
  );
  await once(input, 'end');
  return { delivered, responses };
}

test('the members of an object are the exact texts of its values', async () => {
  await fc.assert(
    fc.property(fc.array(fc.tuple(padWithWhitespace(stringText), padWithWhitespace(valueText))), (members) => {
      const actualMembers = [...splitMembers(Buffer.from(formatObject(members)))].map(([name, bytes]) => [
        name,
        String(bytes),
      ]);
      expect(actualMembers).toEqual([...new Map(members.map(([name, value]) => [JSON.parse(name), value.trim()]))]);
    }),
    propertyOptions,
  );
});

test('the elements of an array are the exact texts of its values', async () => {
  await fc.assert(
    fc.property(fc.array(padWithWhitespace(valueText)), (items) => {
      expect(splitElements(Buffer.from(`[${items.join()}]`)).map(String)).toEqual(items.map((item) => item.trim()));
    }),
    propertyOptions,
  );
});

test('replacing the id changes no other byte', async () => {
  await fc.assert(
    fc.property(valueText, valueText, idText, idText, (before, after, oldId, id) => {
      const formatResponse = (id: string) => `{"result":{"id":1,"x":${before}}, "id" : ${id} ,"x":${after}}`;
      const updated = replaceId(parseMessage(Buffer.from(formatResponse(oldId))), id);
      expect([String(updated.bytes), updated.id]).toEqual([formatResponse(id), id]);
    }),
    propertyOptions,
  );
});

test("a large message's id and method are those that a full scan finds", async () => {
  const members = fc.tuple(idText, valueText, valueText, stringText).chain(([id, value, extra, text]) => {
    const padded = `{"id":0,"a":${value},"pad":"${'x'.repeat(20_000)}","b":${value},"id":0}`;
    const optional = ['"jsonrpc":"2.0"', `"x":${extra}`, `"y":${text}`, `"id" : ${id}`];
    const body = fc.constantFrom([`"result":${padded}`], [`"error":${padded}`], [`"params":${padded}`, '"method":"m"']);
    return fc
      .tuple(fc.subarray(optional), body)
      .chain((parts) => fc.shuffledSubarray(parts.flat(), { minLength: parts.flat().length }));
  });
  await fc.assert(
    fc.property(members, (members) => {
      const bytes = Buffer.from(`{${members.join()}}`);
      const [{ id, method, fields }, scanned] = [parseMessage(bytes), splitMembers(bytes)];
      expect([id, method, [...fields.keys()]]).toEqual([
        parseRequestId(scanned.get('id')),
        parseBytes(scanned.get('method')),
        [...scanned.keys()],
      ]);
    }),
    propertyOptions,
  );
});

test('numbers round-trip only if re-encoding gives the same text', async () => {
  const number = fc.oneof(idText, fc.double({ noNaN: true, noDefaultInfinity: true }).map(String), scalarText);
  await fc.assert(
    fc.property(fc.array(number, { maxLength: 3 }), (items) => {
      const text = `[${items.join()}]`;
      expect(hasRoundTripNumbers(Buffer.from(text))).toBe(JSON.stringify(JSON.parse(text)) === text);
    }),
    propertyOptions,
  );
});

test('a corrupt message is parsed without an exception, and is never matchable', async () => {
  await fc.assert(
    fc.property(valueText, fc.nat(), fc.uint8Array({ maxLength: 3 }), (value, position, randomBytes) => {
      const args = Buffer.from(`{"a":${value}}`);
      const offset = position % args.length;
      const corrupt = Buffer.concat([args.subarray(0, offset), randomBytes, args.subarray(offset + 1)]);
      const createMessageBytes = (head: string) => Buffer.concat([Buffer.from(head), corrupt, Buffer.from('}}')]);
      const bytes = createMessageBytes('{"id":1,"method":"tools/call","params":{"name":"t","arguments":');
      const { isMatchable } = parseToolCall({ ...parseMessage(bytes), id: '1', method: 'tools/call' });
      expect(isMatchable && parseBytes(bytes) === undefined).toBe(false);
      classifyResponse(parseMessage(createMessageBytes('{"id":1,"result":{"structuredContent":')));
    }),
    { ...propertyOptions, numRuns: 1000 },
  );
});

test.for([64, 65, 100_000, 1_000_000])('arguments and results nested %i deep are used only up to depth 64', (depth) => {
  const isWithinLimit = depth <= 64;
  for (const [open, close] of [
    ['[', ']'],
    ['{"a":', '}'],
  ] as const) {
    // The enclosing object is the first level, and brackets in a string do not count.
    const nested = `${open.repeat(depth - 1)}"\\"[{"${close.repeat(depth - 1)}`;
    const call = parseMessage(
      Buffer.from(`{"id":1,"method":"tools/call","params":{"name":"t","arguments":{"a":${nested}}}}`),
    );
    const args = isWithinLimit ? { a: JSON.parse(nested) } : {};
    expect(parseToolCall({ ...call, id: '1', method: 'tools/call' })).toEqual({
      tool: 't',
      args,
      isMatchable: isWithinLimit,
    });
    for (const member of ['structuredContent', 'content', '_meta']) {
      const response = parseMessage(Buffer.from(`{"id":1,"result":{"${member}":${nested}}}`));
      const result = member === 'structuredContent' ? nested : '';
      expect([response.id, classifyResponse(response)]).toEqual([
        '1',
        isWithinLimit ? { result } : { failure: { reason: 'limit' } },
      ]);
    }
    const event = { tool: 'mcp__s__t', tool_use_id: '1', a: JSON.parse(nested) } as unknown as ToolEvent;
    expect(toToolUse(event, '/').input).toEqual(args);
    const resultText = `{"a":${nested}}`;
    expect(parseResult(resultText)).toEqual(isWithinLimit ? args : resultText);
  }
});

test('messages do not depend on chunk boundaries', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.array(padWithWhitespace(valueText)),
      chunkSizes,
      fc.boolean(),
      async (lines, sizes, hasFinalBreak) => {
        const { delivered } = await readChunks(splitIntoChunks(lines.join('\n') + (hasFinalBreak ? '\n' : ''), sizes));
        expect(delivered.map(({ bytes }) => String(bytes))).toEqual(lines);
      },
    ),
    propertyOptions,
  );
});

test('an oversized line is replaced with an error that has its id', async () => {
  const order = fc.shuffledSubarray([0, 1, 2, 3], { minLength: 4 });
  await fc.assert(
    fc.asyncProperty(idText, valueText, order, fc.boolean(), chunkSizes, async (id, value, order, isRequest, sizes) => {
      const body = `{"id":0,"value":${value},"padding":"${'x'.repeat(10_000)}","id":0}`;
      const rest = isRequest ? ['"method":"m"', `"params":${body}`] : ['"x":null', `"result":${body}`];
      const members = ['"jsonrpc":"2.0"', `"id":${id}`, ...rest];
      const line = `{${order.map((index) => members[index]).join()}}`;
      const { delivered, responses } = await readChunks(splitIntoChunks(`${line}\n{"id":"next"}\n`, sizes), 5000);
      expect(delivered.pop()?.id).toBe('"next"');
      const errors = (isRequest ? responses : delivered).map(({ id, fields }) => [id, fields.has('error')]);
      expect([errors, isRequest ? delivered : responses]).toEqual([[[id, true]], []]);
    }),
    { ...propertyOptions, numRuns: 100 },
  );
});

test('a message that spans lines is written as one line with the same value', async () => {
  await fc.assert(
    fc.asyncProperty(fc.jsonValue(), async (value) => {
      const output = new PassThrough();
      writeMessage(output, parseMessage(Buffer.from(JSON.stringify(value, null, 2).replaceAll('\n', '\r\n'))));
      const [line = '', ...rest] = (await text(output.end())).split('\n');
      expect([JSON.stringify(JSON.parse(line)), rest]).toEqual([JSON.stringify(value), ['']]);
    }),
    propertyOptions,
  );
});
