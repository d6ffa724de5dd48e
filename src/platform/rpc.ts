import type { Readable, Writable } from 'node:stream';
import { type BirpcReturn, createBirpc } from 'birpc';
import { rpcCodec } from '../util/rpc-codec.ts';
import { subscribeToLines } from './lines.ts';

/** Creates a bidirectional RPC channel with one JSON message per line. When `input` ends, pending calls reject. */
export function createLineRpc<Remote extends object, Local extends object>(
  input: Readable,
  output: Writable,
  localFunctions: Local,
): BirpcReturn<Remote, Local> {
  const rpc: BirpcReturn<Remote, Local> = createBirpc<Remote, Local>(localFunctions, {
    ...rpcCodec,
    post: (line) => void output.write(line),
    on: (receive) => subscribeToLines(input, (line) => (Buffer.isBuffer(line) ? receive(String(line)) : rpc.$close())),
  });
  for (const stream of [input, output]) stream.on('error', () => rpc.$close());
  input.on('close', () => rpc.$close());
  return rpc;
}
