import { expect, test } from 'vitest';
import { createCodexHarness } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import { readTrace } from '../../harness/trace.ts';
import { createSessionFixture, runSpeculativeSession } from '../sessions/harness.ts';

const codex = { harness: createCodexHarness(), shell: 'bash' } as const;
const suiteDurationMs = 2000;

test('a check that has no job and yields is not recorded as denied', async (context) => {
  const fixture = await createSessionFixture(context, codex, {
    'verify.js': `setTimeout(() => {}, ${suiteDurationMs});\n`,
  });
  writeFiles(fixture.home, { '.config/speculate/config.jsonc': '{ "checks": { "exclude": ["*"] } }' });
  await runSpeculativeSession(context, codex, fixture, {}, async (agent) => {
    await agent.shell('npm test');
    await agent.call({ kind: 'shell', line: 'npm test', yieldMs: 1000 });
  });
  const calls = readTrace(fixture).flatMap((entry) => (entry.type === 'call' && entry.work.length > 0 ? entry : []));
  expect(calls.map(({ ms }) => ms >= suiteDurationMs)).toEqual([true, true]);
});
