import { PassThrough, Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { decodeLine, LineSplitter, readLines } from '../../src/platform/lines.ts';
import { createLineRpc } from '../../src/platform/rpc.ts';

test('splits only at line feeds, at any chunk boundary', async () => {
  const expected = ['é\u2028\r', '', 'unterminated'];
  const bytes = Buffer.from(expected.join('\n'));
  for (let offset = 0; offset <= bytes.length; offset++) {
    const chunks = Readable.from([bytes.subarray(0, offset), bytes.subarray(offset)]);
    expect(await Array.fromAsync(readLines(chunks), decodeLine)).toEqual(expected);
  }
});

test('retains only the ends of an oversized line', () => {
  const splitter = new LineSplitter(10_000);
  const chunks = ['a'.repeat(9000), 'b'.repeat(9000), 'c\nnext\n'];
  expect(chunks.flatMap((chunk) => splitter.push(Buffer.from(chunk)))).toEqual([
    { head: Buffer.from('a'.repeat(4096)), tail: Buffer.from(`${'b'.repeat(4095)}c`) },
    Buffer.from('next'),
  ]);
});

test('an RPC argument may contain Unicode line separators', async () => {
  const [requests, responses] = [new PassThrough(), new PassThrough()];
  const server = { echoText: (text: string) => text };
  createLineRpc(requests, responses, server);
  const client = createLineRpc<typeof server, object>(responses, requests, {});
  expect(await client.echoText('a\u2028b\u2029c')).toBe('a\u2028b\u2029c');
});
