import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { expect, type TestContext, test } from 'vitest';
import { OutputCapture, pipeSafeBytes } from '../../src/runner/capture.ts';
import type { CheckSpec } from '../../src/runner/runner.ts';
import { createTempDirectory } from '../harness/files.ts';
import { createInPlaceSpec, fileDescriptors, pipeDescriptors } from './in-place/harness.ts';

async function captureScript(
  context: TestContext,
  script: string,
  descriptors: CheckSpec['descriptors'],
  maxBytes?: number,
) {
  const dir = createTempDirectory(context);
  const capture = await OutputCapture.open(dir, createInPlaceSpec(dir, [], { descriptors }), maxBytes);
  await once(spawn('sh', ['-c', script], { stdio: ['ignore', ...capture.stdio] }), 'exit');
  const failure = capture.finish();
  return (requested: CheckSpec['descriptors']) => {
    const output = failure ?? capture.getOutput(0, requested);
    return 'reason' in output ? output.reason : readFileSync(output.stdout, 'latin1');
  };
}

const kinds = [
  { kind: 'file', captureDescriptors: fileDescriptors, otherDescriptors: pipeDescriptors, flag: '-f' },
  { kind: 'pipe', captureDescriptors: pipeDescriptors, otherDescriptors: fileDescriptors, flag: '-p' },
];

test.for(kinds)(
  'captures merged streams in order through a real $kind',
  async ({ captureDescriptors, otherDescriptors, flag }, context) => {
    const readOutput = await captureScript(
      context,
      `[ ${flag} /dev/stdout ] && printf a; printf '\\377\\0' >&2; printf c`,
      captureDescriptors,
    );
    expect([readOutput(captureDescriptors), readOutput(otherDescriptors)]).toEqual(['a\xff\0c', 'a\xff\0c']);
  },
);

test.for(kinds)(
  'serves output beyond the pipe-safe size only to a $kind',
  async ({ captureDescriptors, otherDescriptors }, context) => {
    const readAtLimit = await captureScript(context, `head -c ${pipeSafeBytes} /dev/zero`, captureDescriptors);
    expect(readAtLimit(otherDescriptors)).toHaveLength(pipeSafeBytes);
    const readLarge = await captureScript(context, 'head -c 1000000 /dev/zero', captureDescriptors);
    expect([readLarge(captureDescriptors).length, readLarge(otherDescriptors)]).toEqual([1_000_000, 'streams']);
  },
);

test.for(kinds)('fails when output to a $kind exceeds the size limit', async ({ captureDescriptors }, context) => {
  expect((await captureScript(context, 'head -c 1001 /dev/zero', captureDescriptors, 1000))(captureDescriptors)).toBe(
    'limit',
  );
});

test.runIf(process.platform === 'linux')('does not serve a truncated file to a pipe', async (context) => {
  const readOutput = await captureScript(context, 'echo lost; echo kept > /dev/stderr; echo too', fileDescriptors);
  expect([readOutput(fileDescriptors), readOutput(pipeDescriptors)]).toEqual(['kept\ntoo\n', 'streams']);
});
