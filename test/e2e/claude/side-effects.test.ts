import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runSpeculate } from '../../harness/cli.ts';
import { writeFiles } from '../../harness/files.ts';
import { formatTrace, listLookupResults, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import {
  createNoNamespaceOptions,
  createSessionFixture,
  projectFiles,
  readOnlyCheckFiles,
  runSpeculativeSession,
  warmUpPredictor,
} from '../sessions/harness.ts';
import { createClaudeSetup } from './harness.ts';

test('stopping a background task discards an in-place result', async (context) => {
  const setup = createClaudeSetup();
  const fixture = await createSessionFixture(context, setup, readOnlyCheckFiles);
  await runSpeculate(fixture, ['allow', 'npm test']);
  await runSpeculativeSession(context, setup, fixture, createNoNamespaceOptions(setup), async (agent) => {
    const args = { command: 'sleep 600', run_in_background: true };
    const { output } = await agent.call({ kind: 'native', tool: 'Bash', args });
    await warmUpPredictor(agent);
    await agent.write('value.js', '2\n');
    await waitUntilReady(fixture);
    const previousEntryCount = readTrace(fixture).length;
    const stopArgs = { task_id: output.match(/ID: (\w+)/)?.[1] };
    expect(await agent.call({ kind: 'native', tool: 'TaskStop', args: stopArgs })).toMatchObject({ failed: false });
    await expect
      .poll(() => readTrace(fixture).slice(previousEntryCount))
      .toContainEqual(expect.objectContaining({ type: 'discard', reason: 'side-effect' }));
  });
});

test('serves isolated runs while a background server runs, except a run that the server made stale', async (context) => {
  const setup = createClaudeSetup();
  const manifest = JSON.parse(projectFiles['package.json']);
  manifest.scripts.dev = 'until [ -e ~/trigger ]; do sleep 0.05; done; echo 7 > value.js; sleep 600';
  const fixture = await createSessionFixture(context, setup, {
    'package.json': JSON.stringify(manifest),
    '.next/cache': '',
  });
  await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
    await warmUpPredictor(agent);
    const args = { command: 'rm -rf .next && npm run dev', run_in_background: true };
    const { output } = await agent.call({ kind: 'native', tool: 'Bash', args });
    for (const value of [2, 3, 4]) {
      await agent.write('value.js', `${value}\n`);
      await waitUntilReady(fixture);
      expect((await agent.shell('npm test')).output).toContain(`test saw ${value}`);
    }
    await agent.write('value.js', '5\n');
    await waitUntilReady(fixture);
    writeFileSync(join(fixture.home, 'trigger'), '');
    await waitUntil(fixture, () => readFileSync(join(fixture.project, 'value.js'), 'utf8') === '7\n');
    expect((await agent.shell('npm test')).output).toContain('test saw 7');
    await agent.call({ kind: 'native', tool: 'TaskStop', args: { task_id: output.match(/ID: (\w+)/)?.[1] } });
  });
  expect(listLookupResults(fixture).slice(1, 4), formatTrace(fixture)).toEqual(['hit', 'hit', 'hit']);
});

test.for(['environment', 'settings'])('starts no job outside a shell prefix from the %s', async (source, context) => {
  const prefixEnv = { CLAUDE_CODE_SHELL_PREFIX: 'shell-prefix' };
  const setup = createClaudeSetup(source === 'settings' ? { settings: { env: prefixEnv } } : {});
  const fixture = await createSessionFixture(context, setup);
  // The prefix removes its variable, as a sandbox with a clean environment does.
  writeFiles(fixture.root, { 'bin/shell-prefix': '#!/bin/sh\nunset CLAUDE_CODE_SHELL_PREFIX\nexec bash -c "$1"\n' });
  prefixEnv.CLAUDE_CODE_SHELL_PREFIX = join(fixture.root, 'bin/shell-prefix');
  const env = source === 'environment' ? prefixEnv : {};
  await runSpeculativeSession(context, setup, fixture, { env }, async (agent) => {
    await warmUpPredictor(agent);
    await agent.write('value.js', '42\n');
    expect((await agent.shell('npm test')).output).toContain('test saw 42');
  });
  expect(listLookupResults(fixture).at(-1)).toBe('unavailable: a job would bypass CLAUDE_CODE_SHELL_PREFIX');
  expect(readTrace(fixture).filter(({ type }) => type === 'launch')).toEqual([]);
});
