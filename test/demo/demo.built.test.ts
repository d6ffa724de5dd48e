import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { runSpeculate } from '../harness/cli.ts';
import { createTempDirectory, writeFiles } from '../harness/files.ts';
import { createFixture, type Fixture } from '../harness/fixture.ts';
import { requireTool } from '../harness/requirements.ts';

/** Starts the demo. `waitForOutput` resolves with its output once that matches a pattern. */
function startDemo({ env, project }: Fixture, ...args: string[]) {
  const options = { cwd: project, env, extendEnv: false, reject: false, all: true } as const;
  const child = execa(process.execPath, [getProgramPath('speculate'), 'demo', ...args], options);
  let output = '';
  child.stdout.on('data', (chunk) => {
    output += chunk;
  });
  const waitForOutput = async (pattern: RegExp) => {
    const prematureExit = child.then(({ all }) => expect.fail(all));
    prematureExit.catch(() => {});
    while (!pattern.test(output)) await Promise.race([once(child.stdout, 'data'), prematureExit]);
    return output;
  };
  return { child, waitForOutput };
}

function listRemainingFiles({ state, home, tmp }: Fixture): string[] {
  return [state, home, tmp].flatMap((dir) => readdirSync(dir));
}

// The demo mostly sleeps, so these tests run concurrently.
test.concurrent('the demo serves reads and checks, as its trace in the explorer shows', async (context) => {
  requireTool(context, 'a POSIX shell', process.platform !== 'win32');
  const fixture = createFixture(context);
  const { child, waitForOutput } = startDemo(fixture, '--ui', '--no-open');
  context.onTestFinished(() => void child.kill());
  const output = await waitForOutput(/http:.*\n/);
  context.expect(output).toContain('A scripted agent');
  context.expect(output).toMatch(/^Without +[·█e ]+ waited +\d.*\nWith +[·█e ]+ waited/m);
  context.expect(output).toContain('Every tool result and every file was the same');
  context.expect(output.split('\n').filter((line) => line.length > 80 && !line.startsWith('http'))).toEqual([]);
  context.expect(output).not.toContain('\x1b');

  const url = new URL(output.trim().split('\n').at(-1) ?? '');
  const fetchApi = async (path: string) =>
    JSON.parse(await (await fetch(new URL(`/api/${path}${url.search}`, url))).text());
  const { checks, reads } = await fetchApi('overview');
  context.expect(checks.hits + checks.joins).toBeGreaterThan(0);
  context.expect(reads.hits + reads.joins).toBeGreaterThan(0);
  context.expect((await fetchApi('sessions')).sessions).toMatchObject([{ id: url.hash.slice(1), client: 'demo' }]);
  child.kill('SIGINT');
  await child;
  context.expect(listRemainingFiles(fixture)).toEqual([]);
});

test.concurrent('the demo runs checks in place without namespaces', async (context) => {
  requireTool(context, 'a POSIX shell', process.platform !== 'win32');
  const fixture = createFixture(context);
  const failingScript = '#!/bin/sh\necho "bwrap: No permissions to create new namespace" >&2; exit 1\n';
  const PATH = `${createTempDirectory(context, { bwrap: failingScript, unshare: failingScript, codex: failingScript })}:${fixture.env.PATH}`;
  const config = createTempDirectory(context);
  writeFiles(join(config, 'speculate'), { 'config.jsonc': '{ "reads": { "mode": "off" }, broken' });
  const { stdout, stderr, exitCode } = await runSpeculate(fixture, ['demo', '--json'], {
    PATH,
    XDG_CONFIG_HOME: config,
  });
  context.expect([exitCode, stderr]).toEqual([0, '']);
  const { stats, ...result } = JSON.parse(stdout);
  context.expect(result).toMatchObject({ scripted: true, same: true, way: 'in-place' });
  context.expect(stats.checks.hits + stats.checks.joins).toBeGreaterThan(0);
  context.expect(listRemainingFiles(fixture)).toEqual([]);
});

test.concurrent('the demo removes its files on SIGINT', async (context) => {
  requireTool(context, 'signals', process.platform !== 'win32');
  const fixture = createFixture(context);
  const { child, waitForOutput } = startDemo(fixture);
  await waitForOutput(/^Checks$/m);
  child.kill('SIGINT');
  context.expect(await child).toMatchObject({ exitCode: 130, stderr: '' });
  context.expect(listRemainingFiles(fixture)).toEqual([]);
});
