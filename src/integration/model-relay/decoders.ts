import { type Duplex, PassThrough, type Writable } from 'node:stream';
import { createBrotliDecompress, createUnzip, createZstdDecompress } from 'node:zlib';
import { createParser } from 'eventsource-parser';
import { extension, PerMessageDeflate, Receiver } from 'ws';
import type { Direction, ObservedHeaders } from './traffic-mirror.ts';

/** Twice the request limit of the Messages API. */
const maxMessageBytes = 64 * 2 ** 20;
const createSizeError = () => new Error('a model message exceeds the limit of 64 MiB');

/** A decoder takes the bytes of one direction, passes each message's text to this callback, and emits `error`. */
type OnMessage = (text: string) => void;

export function createBodyDecoder({ encoding }: ObservedHeaders, onMessage: OnMessage): Duplex {
  const stream = createDecompressor(encoding);
  const chunks: Buffer[] = [];
  let byteCount = 0;
  stream.on('data', (chunk: Buffer) => {
    byteCount += chunk.length;
    if (byteCount > maxMessageBytes) stream.destroy(createSizeError());
    else chunks.push(chunk);
  });
  return stream.on('end', () => onMessage(Buffer.concat(chunks.splice(0)).toString()));
}

export function createEventDecoder({ encoding }: ObservedHeaders, onMessage: OnMessage): Duplex {
  const stream = createDecompressor(encoding);
  const textDecoder = new TextDecoder();
  const parser = createParser({
    maxBufferSize: maxMessageBytes,
    onEvent: ({ data }) => onMessage(data),
    onError: ({ type }) => type === 'max-buffer-size-exceeded' && stream.destroy(createSizeError()),
  });
  return stream.on(
    'data',
    (chunk: Buffer) => stream.destroyed || parser.feed(textDecoder.decode(chunk, { stream: true })),
  );
}

/** Decodes the WebSocket frames that are sent in `direction`. */
export function createFrameDecoder(
  { extensions }: ObservedHeaders,
  direction: Direction,
  onMessage: OnMessage,
): Writable {
  const options = { isServer: direction === 'up', maxPayload: maxMessageBytes };
  const deflateParams = extensions ? extension.parse(extensions)[PerMessageDeflate.extensionName] : undefined;
  const deflate = new PerMessageDeflate(options);
  if (deflateParams) deflate.accept(deflateParams);
  const receiver = new Receiver({
    ...options,
    extensions: deflateParams && { [PerMessageDeflate.extensionName]: deflate },
  });
  return receiver.on('message', (data: Buffer) => onMessage(String(data))).on('close', () => deflate.cleanup());
}

function createDecompressor(encoding = 'identity'): Duplex {
  switch (encoding.toLowerCase()) {
    case 'identity':
      return new PassThrough();
    case 'gzip':
    case 'deflate':
      return createUnzip({ chunkSize: 2 ** 18 });
    case 'br':
      return createBrotliDecompress();
    case 'zstd':
      return createZstdDecompress();
    default:
      throw new Error(`a body has the unknown encoding ${JSON.stringify(encoding)}`);
  }
}
