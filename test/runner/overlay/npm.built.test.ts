import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { writeFiles } from '../../harness/files.ts';
import { createOverlaySpec, lookUp, requireOverlayHarness, runDirectly } from './harness.ts';

const scripts = { a: 'echo a', list: 'ls ~/.npm', stat: 'test -e ~/.npm/_npx', move: 'mv ~/.npm ~/moved' };
const createNpmCommand = (script: string) => ['npm', 'run', script];

async function createNpmHarness(context: TestContext) {
  const harness = await requireOverlayHarness(context, { 'package.json': JSON.stringify({ scripts }) });
  harness.fixture.env.npm_config_update_notifier = 'false';
  return harness;
}

test("runs stay valid after the first real npm command and after each other's commits", async (context) => {
  const { fixture, runToCompletion } = await createNpmHarness(context);
  const runs = await Promise.all([runToCompletion(createNpmCommand('a')), runToCompletion(createNpmCommand('a'))]);
  await runDirectly(fixture, createOverlaySpec(fixture, createNpmCommand('a')));
  for (const run of runs) expect(await lookUp(run)).toMatchObject({ exitCode: 0 });
});

test('a run stays valid after a real npm command prunes the same logs', async (context) => {
  const { fixture, runToCompletion } = await createNpmHarness(context);
  for (let day = 10; day < 25; day++)
    writeFiles(fixture.home, { [`.npm/_logs/2020-01-${day}T00_00_00_000Z-debug-0.log`]: '' });
  const run = await runToCompletion(createNpmCommand('a'));
  await runDirectly(fixture, createOverlaySpec(fixture, createNpmCommand('a')));
  expect(await lookUp(run)).toMatchObject({ exitCode: 0 });
});

test.for(['list', 'stat', 'move'])(
  'creating the npm cache invalidates a run that accessed the cache: %s',
  async (script, context) => {
    const { fixture, runToCompletion } = await createNpmHarness(context);
    const run = await runToCompletion(createNpmCommand(script));
    mkdirSync(join(fixture.home, '.npm/_npx'), { recursive: true });
    expect(await lookUp(run)).toEqual({ reason: 'stale', detail: expect.stringContaining('.npm') });
  },
);
