// An SDK client calls prefetch_verify on `speculate serve` for a 1 s check, against starting that check itself. Then
// `config/read` round trips to the real app server, with and without the relay, interleaved. All are medians.

import { chmodSync } from 'node:fs';
import { setTimeout as think } from 'node:timers/promises';
import { execa } from 'execa';
import { openAppServer } from '../src/clients/codex/app-server/connection.ts';
import { getProgramPath } from '../src/platform/package-files.ts';
import { quoteWords } from '../src/util/text.ts';
import { connectToServe, getVerifyResult, writeCheckConfig } from '../test/e2e/verify/harness.ts';
import { createCodexHarness } from '../test/harness/codex.ts';
import { type Scope, writeFiles } from '../test/harness/files.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { prepareSession } from '../test/harness/session.ts';
import { computeMedian, type Metric, measureMs, sampleInterleaved } from './measure.ts';

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const fixture = createFixture(scope, { 'suite.js': "setTimeout(() => console.log(require('./value.js')), 1000);" });
  writeCheckConfig(fixture, { pin: { test: 'node suite.js', lint: 'true' } });
  const { caller } = await connectToServe(scope, fixture);
  await caller.write('value.js', '0');
  await getVerifyResult(caller);
  const hits: number[] = [];
  for (let round = 1; round <= 5; round++) {
    await caller.write('value.js', String(round));
    await think(4500);
    hits.push(await measureMs(() => getVerifyResult(caller)));
  }
  yield {
    name: 'prefetch_verify: the wait for a 1 s check, 4.5 s after an edit',
    value: computeMedian(hits),
    unit: 'ms',
  };
  const runs = await sampleInterleaved(20, {
    direct: () => measureMs(() => execa('true')),
    tool: () => measureMs(() => getVerifyResult(caller, 'lint')),
  });
  yield {
    name: 'prefetch_verify: added to a run on demand',
    value: computeMedian(runs.tool) - computeMedian(runs.direct),
    unit: 'ms',
  };

  const harness = createCodexHarness();
  const { env } = await prepareSession(scope, harness, fixture, {}, async () => {});
  const relayed = `${fixture.root}/relayed`;
  writeFiles(fixture.root, {
    relayed: `#!/bin/sh\nexec ${quoteWords([process.execPath, getProgramPath('speculate')])} "$@"\n`,
  });
  chmodSync(relayed, 0o755);
  const createSampler = async (binary: string) => {
    const server = await openAppServer({ binary, cwd: fixture.project, env });
    scope.onTestFinished(server.close);
    return () => measureMs(() => server.request('config/read', {}));
  };
  const roundTrips = await sampleInterleaved(200, {
    direct: await createSampler(harness.binary as string),
    relayed: await createSampler(relayed),
  });
  yield {
    name: 'app-server: added to a round trip',
    value: computeMedian(roundTrips.relayed) - computeMedian(roundTrips.direct),
    unit: 'ms',
  };
}
