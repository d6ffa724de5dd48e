import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { isProcessRunning } from '../../../src/platform/processes.ts';
import { createClaudeHarness } from '../../harness/claude.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { requireProgram } from '../../harness/requirements.ts';
import { formatTrace, readTrace, waitUntil } from '../../harness/trace.ts';
import { createNoNamespaceOptions } from '../sessions/harness.ts';
import { connectToServe, createServeFixture, editAndWaitForJob, getVerifyResult, hasRun } from './harness.ts';

const pin = { test: 'node verify.js' };

test('lists one writable tool, which rejects an unknown kind', async (context) => {
  const { client, caller } = await connectToServe(context, await createServeFixture(context), { mode: 'legacy' });
  const { tools } = await client.listTools();
  expect(tools).toMatchObject([{ name: 'prefetch_verify', annotations: { readOnlyHint: false } }]);
  expect(await caller.verify('deploy')).toBe('"kind" must be one of test, lint, typecheck, build.');
});

test('runs a command only while the user allows it', async (context) => {
  const fixture = await createServeFixture(context);
  const { caller } = await connectToServe(context, fixture);
  expect(await caller.verify('test')).toContain("speculate allow 'npm test'");
  expect(hasRun(fixture)).toBe(false);
  await runSpeculate(fixture, ['allow', 'npm test']);
  expect(await getVerifyResult(caller)).toMatchObject({ command: 'npm test', source: 'run' });
  await runSpeculate(fixture, ['allow', '--remove', 'npm test']);
  expect(await caller.verify('test')).toContain('neither pinned nor allowed');
});

test('runs an allowed command in place if isolation is unavailable', async (context) => {
  const files = {
    'verify.js': "setTimeout(() => console.log(fs.readFileSync('value.js', 'utf8')), 400); import fs from 'node:fs';",
  };
  // At the low effort of in-place runs, a check that a busy machine has slowed is not predicted after one run.
  const fixture = await createServeFixture(context, { effort: 'normal' }, files);
  await runSpeculate(fixture, ['allow', 'npm test']);
  const { caller } = await connectToServe(
    context,
    fixture,
    createNoNamespaceOptions({ harness: createClaudeHarness(), shell: 'bash' }),
  );
  await getVerifyResult(caller);
  await editAndWaitForJob(fixture, caller, 'second', 'ready');
  expect(await getVerifyResult(caller), formatTrace(fixture)).toMatchObject({
    source: 'hit',
    output: expect.stringContaining('second'),
  });
  expect(readTrace(fixture)).toContainEqual(expect.objectContaining({ way: 'in-place' }));
});

test('reports why a pinned command cannot run', async (context) => {
  const fixture = await createServeFixture(context, { pin: { test: 'make a && make b', lint: './no-such-linter' } });
  const { caller } = await connectToServe(context, fixture);
  expect(await caller.verify('test')).toContain('is not one simple command');
  expect(await caller.verify('lint')).toContain('was not found');
});

test('keeps both ends of a long output', async (context) => {
  const files = { 'verify.js': "console.log('first', 'x'.repeat(2e6), 'last');" };
  const { caller } = await connectToServe(context, await createServeFixture(context, { pin }, files));
  expect((await getVerifyResult(caller)).output).toMatch(
    /^first x{3994}\n\[\d+ characters omitted\]\nx{15994} last\n$/,
  );
});

test("does not report a check's output or an ignored file as an edit", async (context) => {
  requireProgram(context, 'git');
  const fixture = await createServeFixture(context, { pin }, { '.gitignore': '*.tmp\n' });
  const { caller } = await connectToServe(context, fixture);
  await getVerifyResult(caller);
  await caller.write('a.tmp', '');
  await caller.write('value.js', '2\n');
  const listEditedPaths = () => readTrace(fixture).flatMap((entry) => (entry.type === 'reset' ? entry.detail : []));
  await waitUntil(fixture, () => listEditedPaths().length > 0);
  expect(new Set(listEditedPaths())).toEqual(new Set(['value.js']));
});

test.for(['cancels', 'disconnects'])('stops the command when the client %s', async (action, context) => {
  const hangingScript =
    "(await import('node:fs')).writeFileSync('pid', String(process.pid)); setInterval(() => {}, 1000);";
  const fixture = await createServeFixture(context, { pin }, { 'verify.js': hangingScript });
  const { client } = await connectToServe(context, fixture);
  const controller = new AbortController();
  const call = client.callTool({ name: 'prefetch_verify', arguments: { kind: 'test' } }, { signal: controller.signal });
  const rejected = expect(call).rejects.toThrow();
  const pidPath = join(fixture.project, 'pid');
  await waitUntil(fixture, () => existsSync(pidPath) && readFileSync(pidPath, 'utf8'));
  await (action === 'cancels' ? controller.abort() : client.close());
  await rejected;
  await expect.poll(() => isProcessRunning(Number(readFileSync(pidPath, 'utf8')))).toBe(false);
});
