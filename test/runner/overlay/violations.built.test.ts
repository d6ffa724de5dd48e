import { execFileSync, spawn } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import {
  chmodSync,
  chownSync,
  existsSync,
  linkSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { type AddressInfo, createServer, type ListenOptions } from 'node:net';
import { join } from 'node:path';
import { expect, type TestContext, test } from 'vitest';
import { NetworkRules, parseAddress } from '../../../src/runner/overlay/tracer/network-rules.ts';
import {
  createOverlaySpec,
  createSharedMemoryDirectory,
  findProcesses,
  lookUp,
  requireOverlayHarness,
  requireSystemProgram,
  runDirectly,
} from './harness.ts';

const createNodeCommand = (code: string) => ['node', '-e', code];
const matchViolation = (detail: string) => ({ reason: 'tainted', detail: expect.stringContaining(detail) });
/** Returns a command that exits with 0 even without a connection, like a test suite that skips without its service. */
const createConnectCommand = (address: unknown) =>
  createNodeCommand(`net.connect(${JSON.stringify(address)}, function () { console.log('ran'); this.destroy(); })
    .on('error', () => console.log('skipped'))`);

/** Starts a server outside the sandbox that counts its connections. */
async function startServer(context: TestContext, options: ListenOptions) {
  const state = { connectionCount: 0, port: 0 };
  const server = createServer((socket) => {
    state.connectionCount++;
    socket.on('error', () => {}).end();
  });
  await once(server.listen(options), 'listening');
  context.onTestFinished(() => void server.close());
  state.port = (server.address() as AddressInfo).port;
  return state;
}

const loopback = { host: '127.0.0.1', port: 0 };

test('connecting to a loopback port outside the sandbox is a violation', async (context) => {
  const { fixture, start } = await requireOverlayHarness(context);
  const database = await startServer(context, loopback);
  const check = createConnectCommand({ ...loopback, port: database.port });
  expect(await lookUp(start(check))).toEqual(matchViolation(`port ${database.port} outside the sandbox`));
  expect(database.connectionCount).toBe(0);
  expect(await runDirectly(fixture, createOverlaySpec(fixture, check))).toEqual({ exitCode: 0, text: 'ran\n' });
});

test('connecting to a unix socket outside the sandbox is a violation', async (context) => {
  const { fixture, start } = await requireOverlayHarness(context);
  for (const path of [join(fixture.home, 'engine.sock'), `\0${fixture.root}`]) {
    const engine = await startServer(context, { path });
    expect(await lookUp(start(createConnectCommand({ path })))).toEqual(matchViolation('socket outside the sandbox'));
    expect(engine.connectionCount).toBe(0);
  }
});

test('sending a datagram outside the sandbox is a violation', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const collector = createSocket('udp4');
  await once(collector.bind(0, '127.0.0.1'), 'listening');
  context.onTestFinished(() => void collector.close());
  const send = `const s = dgram.createSocket('udp4'); s.send('x', ${collector.address().port}, '127.0.0.1', () => s.close())`;
  expect(await lookUp(start(createNodeCommand(send)))).toEqual(matchViolation('datagram'));
});

test.for([
  ['IPv4', '02000050c0000201', true],
  ['IPv6', `0a00005000000000${'20010db8'.padEnd(31, '0')}1`, true],
  ['IPv4 in IPv6', `0a00005000000000${'ffffc0000201'.padStart(32, '0')}`, true],
  ['loopback', '020000007f000035', false],
  ['loopback in IPv6', `0a00000000000000${'ffff7f000001'.padStart(32, '0')}`, false],
] as const)('checks the address before the syscall: %s', ([, hex, isRemote]) => {
  const address = parseAddress(Buffer.from(hex, 'hex'));
  const checkAddress = () => address?.kind === 'port' && new NetworkRules(process.pid, () => {}).checkConnect(address);
  if (isRemote) expect(checkAddress).toThrow('accessed the network');
  else expect(checkAddress()).toBeUndefined();
});

test("npm's update check is not a violation", async (context) => {
  const { fixture, start } = await requireOverlayHarness(context, {
    'package.json': '{ "scripts": { "test": "true" } }',
  });
  const registry = await startServer(context, loopback);
  const env = { ...fixture.env, npm_config_registry: `http://127.0.0.1:${registry.port}` };
  expect(await lookUp(start(['npm', 'test'], { env }))).toMatchObject({ exitCode: 0 });
  expect(readdirSync(join(fixture.home, '.npm'))).toEqual(['_logs']);
});

test('connecting to a server of the same run is not a violation', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const code = `for (const address of [{ host: '127.0.0.1', port: 0 }, { path: 'server.sock' }]) {
    const server = net.createServer((s) => s.end('up ')).listen(address, () =>
      net.connect({ ...address, port: server.address().port }).on('data', (d) => { process.stdout.write(d); server.close(); }));
  }`;
  expect(await lookUp(start(createNodeCommand(code)))).toEqual({ exitCode: 0, text: 'up up ' });
});

test('binding a port fails the run if the port is in use before or after the run', async (context) => {
  const { start, runToCompletion } = await requireOverlayHarness(context);
  const createBindCommand = (port: number) =>
    createNodeCommand(`net.createServer().listen(${port}, '127.0.0.1', function () { this.close(); })`);
  const server = createServer();
  await once(server.listen(loopback), 'listening');
  const { port } = server.address() as AddressInfo;
  expect(await lookUp(start(createBindCommand(port)))).toEqual(matchViolation('in use outside the sandbox'));
  await once(server.close(), 'close');
  const run = await runToCompletion(createBindCommand(port));
  await startServer(context, { ...loopback, port });
  expect(await lookUp(run)).toEqual({ reason: 'stale', detail: `port ${port}` });
});

test('accessing a hidden path is a violation', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const dir = createSharedMemoryDirectory(context);
  expect(await lookUp(start(`test -e ${dir}; true`))).toEqual(matchViolation('hidden'));
  expect(await lookUp(start('ls /dev'))).toEqual(matchViolation('hidden'));
  expect(await lookUp(start('cat /proc/net/tcp'))).toEqual(matchViolation('sockets'));
  expect(await lookUp(start('test -e /dev/no-such-device'))).toEqual({ exitCode: 1, text: '' });
});

test('accessing or signalling a process outside the sandbox is a violation', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const server = spawn('sleep', ['600']);
  context.onTestFinished(() => void server.kill());
  for (const line of [`kill -0 ${server.pid}`, `kill ${server.pid}`, `test -d /proc/${server.pid}`]) {
    expect(await lookUp(start(`${line}; true`))).toEqual(matchViolation('process outside the sandbox'));
  }
  expect(server.signalCode).toBeNull();
});

test('using shared memory outside the sandbox is a violation', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const id = /\d+/.exec(execFileSync(requireSystemProgram(context, 'ipcmk'), ['-M', '1'], { encoding: 'utf8' }))?.[0];
  context.onTestFinished(() => void execFileSync('ipcrm', ['-m', `${id}`]));
  const key = new RegExp(`^ *(\\S+) +${id} `, 'm').exec(readFileSync('/proc/sysvipc/shm', 'utf8'))?.[1];
  expect(await lookUp(start(`ipcrm -M ${Number(key) >>> 0}; true`))).toEqual(matchViolation('shared memory'));
});

test('creating a namespace is a violation', async (context) => {
  const { start } = await requireOverlayHarness(context);
  expect(await lookUp(start('unshare -U true; true'))).toEqual(matchViolation('namespace'));
});

test("executing another user's setuid program is a violation", async (context) => {
  const { start, resolvePath } = await requireOverlayHarness(context, { program: '#!/bin/sh\n' });
  const isRoot = process.getuid?.() === 0;
  // The system's setuid programs belong to root, so root needs a file of another user.
  const program = isRoot ? resolvePath('program') : requireSystemProgram(context, 'mount');
  if (isRoot) {
    chownSync(program, 65_534, 65_534);
    chmodSync(program, 0o4755);
  }
  context.skip((statSync(program).mode & 0o4000) === 0, `${program} is not setuid`);
  expect(await lookUp(start([program, '-V']))).toEqual(matchViolation('setuid'));
});

test('opening an existing FIFO is a violation', async (context) => {
  const { start, resolvePath } = await requireOverlayHarness(context);
  execFileSync('mkfifo', [resolvePath('pipe')]);
  expect(await lookUp(start('echo x >pipe'))).toEqual(matchViolation('a FIFO or device outside the sandbox'));
});

test('a write to /dev/shm is a violation and creates no file', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const path = `/dev/shm/spec-${crypto.randomUUID()}`;
  expect(await lookUp(start(`echo x >${path}`))).toEqual(matchViolation('outside the writable layers'));
  expect(existsSync(path)).toBe(false);
});

test('a write outside the layers is a violation and creates no file', async (context) => {
  const { start } = await requireOverlayHarness(context);
  // /run/lock is world-writable, and no layer covers it.
  context.skip(!existsSync('/run/lock'), '/run/lock does not exist');
  const outside = mkdtempSync('/run/lock/spec-');
  context.onTestFinished(() => rmSync(outside, { recursive: true }));
  expect(await lookUp(start(`echo x >${outside}/f; true`))).toEqual(matchViolation('outside the writable layers'));
  expect(await lookUp(start(`test -w ${outside}; true`))).toEqual(matchViolation('outside the writable layers'));
  expect(readdirSync(outside)).toEqual([]);
});

test('renaming a real directory is a violation, even after a failed rmdir', async (context) => {
  const { start } = await requireOverlayHarness(context, { 'd/a': '' });
  expect(await lookUp(start('rmdir d; mv d e'))).toEqual(matchViolation('renamed the directory'));
  expect(await lookUp(start('rm -r d; mkdir d; mv d e; ls'))).toEqual({ exitCode: 0, text: 'e\n' });
});

test('a write through a hard link is a conflict, even after a failed rmdir', async (context) => {
  const { start, resolvePath } = await requireOverlayHarness(context, { a: '' });
  linkSync(resolvePath('a'), resolvePath('b'));
  expect(await lookUp(start('rmdir a; echo x >a'))).toEqual({ reason: 'conflict', detail: 'a is hard-linked' });
});

test('a child process that outlives the command is a violation and is killed', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const seconds = `600.${process.pid}1`;
  const run = start(`setsid sleep ${seconds} &`);
  expect(await lookUp(run)).toEqual(matchViolation('outlived the command'));
  await run.discard();
  expect(findProcesses(seconds)).toEqual([]);
});

test('a discard or a violation kills all processes of a running job', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const seconds = `600.${process.pid}2`;
  const run = start(`setsid sleep ${seconds} & sleep ${seconds}`);
  await expect.poll(() => findProcesses(`sleep\0${seconds}`)).toHaveLength(2);
  await run.discard();
  expect(findProcesses(seconds)).toEqual([]);
  const { port } = await startServer(context, loopback);
  const waitingCommand = createNodeCommand(
    `net.connect(${port}, '127.0.0.1').on('error', () => {}); setTimeout(() => {}, 600_000)`,
  );
  expect(await lookUp(start(waitingCommand))).toEqual(matchViolation(`port ${port} outside the sandbox`));
});

test('a signal is a violation only if its handler lacks SA_RESTART', async (context) => {
  requireSystemProgram(context, 'cc');
  const source = `#include <signal.h>
    #include <stdio.h>
    #include <sys/time.h>
    #include <unistd.h>
    volatile int ticks;
    void tick(int signal) { ticks++; }
    int main(int argc, char **argv) {
      struct sigaction action = { .sa_handler = tick, .sa_flags = argc > 1 ? SA_RESTART : 0 };
      struct itimerval interval = { { 0, 100 }, { 0, 100 } };
      sigaction(SIGALRM, &action, 0);
      setitimer(ITIMER_REAL, &interval, 0);
      while (argc == 1 || ticks < 2000) if (access("/usr", F_OK)) return puts("missing") < 0;
      return puts("found") < 0;
    }`;
  const { fixture, start } = await requireOverlayHarness(context, { 'ticking.c': source });
  execFileSync('cc', ['-o', 'ticking', 'ticking.c'], { cwd: fixture.worktree });
  expect(await lookUp(start(['./ticking']))).toEqual(matchViolation('a signal interrupted'));
  expect(await lookUp(start('sleep 0.1; ./ticking restart; true'))).toEqual({ exitCode: 0, text: 'found\n' });
});

test('an exit code for which the shell prints a message is not served', async (context) => {
  const { start } = await requireOverlayHarness(context);
  expect(await lookUp(start('kill -9 $$'))).toEqual({
    reason: 'error',
    detail: 'the command was terminated by signal 9',
  });
  expect(await lookUp(start(['no-such-program']))).toEqual({
    reason: 'error',
    detail: 'a program could not be started (exit code 127)',
  });
});

test('exceeding the output, disk, memory or path limit fails the run', async (context) => {
  const { start, resolvePath } = await requireOverlayHarness(
    context,
    {},
    { limits: { memoryBytes: 100 * 2 ** 20, pathCount: 2000 } },
  );
  writeFileSync(resolvePath('allocate.js'), 'globalThis.kept = Buffer.alloc(2e8, 1); setTimeout(() => {}, 600_000)');
  const matchLimitFailure = (detail: string) => ({ reason: 'limit', detail: expect.stringContaining(detail) });
  expect(await lookUp(start('head -c 40M /dev/zero; sleep 600'))).toEqual(matchLimitFailure('output'));
  expect(await lookUp(start(['node', 'allocate.js']))).toEqual(matchLimitFailure('memory'));
  expect(await lookUp(start('for n in $(seq 3000); do test -e $n; done'))).toEqual(
    matchLimitFailure('number of files'),
  );
  const smallDiskHarness = await requireOverlayHarness(context, {}, { limits: { diskBytes: 32 * 2 ** 20 } });
  expect(await lookUp(smallDiskHarness.start('fallocate -l 64M big'))).toEqual(matchLimitFailure('disk'));
});
