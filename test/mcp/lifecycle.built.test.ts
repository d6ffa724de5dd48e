import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, type TestContext, test } from 'vitest';
import { isProcessRunning } from '../../src/platform/processes.ts';
import { quoteWords } from '../../src/util/text.ts';
import { createTempDirectory } from '../harness/files.ts';
import { createWrapCommand, StdioClient, startWrap } from '../harness/mcp-client.ts';
import { wrapFakeServer } from '../harness/mcp-fake.ts';
import { createMockServer } from '../harness/mcp-server.ts';

const isWindows = process.platform === 'win32';
/** Prints its pid and its parent's, and ignores both EOF on stdin and SIGTERM. */
const unresponsiveCommand = [
  process.execPath,
  '-e',
  `process.on('SIGTERM', () => {}); setInterval(() => {}, 1000);
  console.log(JSON.stringify({ jsonrpc: '2.0', method: 'pids', params: [process.pid, process.ppid] }))`,
];

/** Excludes zombies, which remain listed in containers that do not reap orphans. */
function isAlive(pid: number): boolean {
  try {
    return existsSync('/proc/self') ? !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8')) : isProcessRunning(pid);
  } catch {
    return false;
  }
}

async function expectTermination(context: TestContext, client: StdioClient, terminate: () => unknown): Promise<void> {
  const pids: number[] = (await client.receive()).params;
  context.onTestFinished(() => {
    for (const pid of pids.filter(isAlive)) process.kill(pid, 'SIGKILL');
  });
  context.expect(pids.filter(isAlive)).toHaveLength(2);
  terminate();
  await context.expect.poll(() => pids.filter(isAlive)).toEqual([]);
}

describe.concurrent('the lifecycle of a wrapped server', () => {
  const shellArguments = ['--', 'sh', '-c', `${quoteWords(unresponsiveCommand)}; true`];

  test.skipIf(isWindows)('EOF on stdin terminates a server and its parent shell', async (context) => {
    const client = startWrap(context, shellArguments);
    await expectTermination(context, client, () => client.close());
    context.expect(await client.exited).toBe(0);
  });

  test.skipIf(isWindows)('SIGTERM terminates a server and its parent shell', async (context) => {
    const client = startWrap(context, shellArguments);
    await expectTermination(context, client, () => client.child.kill('SIGTERM'));
    context.expect(await client.exited).toBe(143);
  });

  test.skipIf(isWindows)(
    'wrap and the server exit when the client is killed, although stdin stays open',
    async (context) => {
      const { command, fixture } = createWrapCommand(context, ['--', ...unresponsiveCommand]);
      // A FIFO that is opened for reading and writing never reaches EOF.
      const launcher = new StdioClient(context, ['sh', '-c', `mkfifo in; ${quoteWords(command)} <>in; true`], fixture);
      await expectTermination(context, launcher, () => launcher.child.kill('SIGKILL'));
    },
  );

  test('a missing command is reported immediately', async (context) => {
    const client = startWrap(context, ['--', 'no-such-server', '--flag']);
    context.expect(await client.exited).toBe(1);
    context.expect(client.stderr).toContain('Cannot start no-such-server: there is no such command');
  });

  test("a crash fails the open calls with the server's exit code", async (context) => {
    const crashScript = "process.stdin.once('data', () => { console.error('Boom'); process.exit(3) })";
    const client = startWrap(context, ['--', process.execPath, '-e', crashScript]);
    context.expect((await client.initialize()).error.message).toContain('ended with exit code 3');
    context.expect(await client.exited).toBe(3);
    context.expect(client.stderr).toContain('Boom');
  });

  test('a response is still relayed after the client closes stdin', async (context) => {
    const { client, server } = await wrapFakeServer(context);
    const response = client.request('prompts/list');
    const exited = client.close();
    server.send({ id: (await server.receive()).id, result: { prompts: [] } });
    context.expect((await response).result).toEqual({ prompts: [] });
    context.expect(await exited).toBe(0);
  });

  const specialArguments = ['two words', 'a&b', '100%', '%PATH%', '$HOME', '--url', '"quoted"', ''];
  const printScript =
    "console.log(JSON.stringify({ jsonrpc: '2.0', method: 'm', params: [process.argv.slice(2), process.env] }))";

  test('the server receives its arguments and the whole environment', async (context) => {
    const script = join(createTempDirectory(context, { 'show it.js': printScript }), 'show it.js');
    const client = startWrap(context, ['--', process.execPath, script, ...specialArguments], {
      env: { API_KEY: 'key' },
    });
    context.expect((await client.receive()).params).toMatchObject([specialArguments, { API_KEY: 'key' }]);
  });

  test.runIf(isWindows)('a .cmd file receives its arguments unchanged', async (context) => {
    const shim = `@"${process.execPath}" "%~dp0..\\..\\show.js" %*\r\n`;
    const directory = createTempDirectory(context, { 'show.js': printScript, 'node_modules/.bin/my server.cmd': shim });
    const client = startWrap(context, ['--', join(directory, 'node_modules/.bin/my server.cmd'), ...specialArguments]);
    context.expect((await client.receive()).params[0]).toEqual(specialArguments);
  });

  test.for([
    [[], 'Give either a command'],
    [['--url', 'http://127.0.0.1/mcp', '--', 'server'], 'Give either a command'],
    [['--url', 'example.com/mcp'], 'starts with https://'],
    [['--header', 'A: b', '--', 'server'], '--header needs --url'],
    [['--url', 'http://127.0.0.1/mcp', '--header', 'Bearer secret'], 'must look like "Name: value"'],
    [['--url', 'http://127.0.0.1/mcp', '--header', `Authorization: Bearer \${NO_TOKEN}`], 'variable NO_TOKEN'],
    [['--config', 'missing.jsonc', '--', 'server'], 'missing.jsonc'],
  ] as const)('wrap %j is rejected', async ([args, expectedError], context) => {
    const client = startWrap(context, args);
    context.expect(await client.exited).toBe(1);
    context.expect(client.stderr).toContain(expectedError);
    context.expect(client.stderr).not.toContain('secret');
  });

  test.runIf(process.platform === 'linux')(
    'an invalid user config is reported, and the server is still relayed',
    async (context) => {
      const XDG_CONFIG_HOME = createTempDirectory(context, {
        'speculate/config.jsonc': '{ "reads": { "denny": [] } }',
      });
      const client = startWrap(context, ['--', ...createMockServer(context).command], { env: { XDG_CONFIG_HOME } });
      await client.initialize();
      context.expect(await client.listToolNames()).not.toContain('speculate__stats');
      context.expect((await client.callToolForJson('get_item', { id: 'a' })).id).toBe('a');
      await client.close();
      context.expect(client.stderr).toMatch(/only relaying.*config\.jsonc.*denny/s);
    },
  );

  test('relaying works if the state directory cannot be created', async (context) => {
    const SPECULATE_STATE_DIR = join(createTempDirectory(context, { file: '' }), 'file', 'state');
    const client = startWrap(context, ['--', ...createMockServer(context).command], { env: { SPECULATE_STATE_DIR } });
    await client.initialize();
    await client.listToolNames();
    context.expect((await client.callToolForJson('get_item', { id: 'a' })).id).toBe('a');
    context.expect(await client.close()).toBe(0);
  });
});
