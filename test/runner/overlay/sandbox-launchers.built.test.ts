import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, type TestContext, test, vi } from 'vitest';
import { findBubblewrapPaths } from '../../../src/clients/codex/binary.ts';
import { readKernelFile } from '../../../src/platform/machine.ts';
import type { RunnerBackend } from '../../../src/runner/runner.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { requireTool } from '../../harness/requirements.ts';
import { findToolPath } from '../../harness/tools.ts';
import {
  codexPath,
  createOverlayFixture,
  createOverlaySpec,
  findProcesses,
  lookUp,
  openBackend,
  openRunner,
  requireOverlayHarness,
  requireOverlayRunner,
  requireSystemProgram,
  runDirectly,
  startJob,
} from './harness.ts';
import { startHost } from './host-process.ts';

const target = `${process.arch === 'x64' ? 'x86_64' : 'aarch64'}-unknown-linux-musl`;
const nativeCodex = findToolPath(`@openai/codex-linux-${process.arch}/vendor/${target}/bin/codex`);

/** Replaces PATH with a directory that contains only the system's `programs` and the given `scripts`. */
function stubPath(context: TestContext, programs: string[], scripts: Record<string, string> = {}): void {
  const dir = createTempDirectory(context, scripts);
  for (const name of programs) symlinkSync(requireSystemProgram(context, name), join(dir, name));
  vi.stubEnv('PATH', dir);
  onTestFinished(() => void vi.unstubAllEnvs());
}

async function expectIsolation(context: TestContext, bubblewrapPaths: string[]) {
  const { fixture, start, runToCompletion, resolvePath } = await requireOverlayHarness(
    context,
    { 'd/a': 'old' },
    { bubblewrapPaths },
  );
  const run = await runToCompletion('id -u; rm -r d; mkdir d; echo new >d/b; echo home >~/h');
  expect(readdirSync(resolvePath('d'))).toEqual(['a']);
  expect(await lookUp(run)).toEqual({ exitCode: 0, text: `${process.getuid?.()}\n` });
  expect([readdirSync(resolvePath('d')), readdirSync(fixture.home)]).toEqual([['b'], ['h']]);
  expect(await lookUp(start('yes | head -1'))).toEqual({ exitCode: 0, text: 'y\n' });
  expect(await lookUp(start('mv d e'))).toMatchObject({ reason: 'tainted' });
}

test('a bubblewrap without overlay support works inside unshare', async (context) => {
  await requireOverlayRunner(context);
  const oldBubblewrapScript = `#!/bin/sh
    case " $* " in *" --overlay-src "*) echo 'bwrap: Unknown option --overlay-src' >&2; exit 1;; esac
    exec ${requireSystemProgram(context, 'bwrap')} "$@"`;
  stubPath(context, ['unshare', 'mount', 'mkdir'], { bwrap: oldBubblewrapScript });
  await expectIsolation(context, []);
});

test('uses a bubblewrap from `bubblewrapPaths` if PATH has none', async (context) => {
  await requireOverlayRunner(context);
  stubPath(context, []);
  await expectIsolation(context, findBubblewrapPaths(requireTool(context, 'Codex', codexPath)));
});

test('a failed probe reports its cause', async (context) => {
  await requireOverlayRunner(context);
  stubPath(context, []);
  expect(await openRunner(context, { bubblewrapPaths: [] })).toMatchObject({ cause: 'no-bubblewrap' });
  stubPath(context, [], { bwrap: "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1" });
  expect(await openRunner(context, { bubblewrapPaths: [] })).toMatchObject({
    cause: expect.stringMatching(/namespaces|apparmor/),
    detail: 'bwrap: No permissions to create a new namespace',
  });
});

test("Codex's sandbox denies the same writes inside an isolated run", async (context) => {
  const { fixture, runToCompletion, resolvePath } = await requireOverlayHarness(context, { a: 'old', '.git/HEAD': '' });
  const CODEX_HOME = join(fixture.home, '.codex');
  mkdirSync(CODEX_HOME);
  writeFileSync(join(CODEX_HOME, 'config.toml'), 'check_for_update_on_startup = false\n[analytics]\nenabled = false\n');
  const launcher = [requireTool(context, 'Codex', nativeCodex), 'sandbox', '-P', ':workspace', '--'];
  const excludedPaths = [CODEX_HOME, ...['.agents', '.aws', '.codex'].map(resolvePath)];
  const sandbox = { launcher, env: { ...fixture.env, CODEX_HOME }, excludedPaths };
  const line = 'cat a; echo new >b; echo x >.git/HEAD; grep -c "Seccomp:.2" /proc/self/status';
  const run = await runToCompletion(line, { sandbox });
  expect(readdirSync(fixture.worktree)).toEqual(['.git', 'a']);
  // A sandboxed call between the run and its commit creates and removes its placeholders.
  const runSandboxed = (script: string) =>
    runDirectly(fixture, createOverlaySpec(fixture, [...launcher, 'sh', '-c', script], { env: sandbox.env }));
  await runSandboxed('true');
  const served = await lookUp(run);
  expect(served).toMatchObject({ text: expect.stringMatching(/^old.*HEAD: Read-only/s) });
  expect(readdirSync(fixture.worktree)).toEqual(['.git', 'a', 'b']);
  expect(readFileSync(resolvePath('.git/HEAD'), 'utf8')).toBe('');
  expect(served).toEqual({ exitCode: 0, text: (await runSandboxed(line)).text.replace(/^WARNING.*\n/gm, '') });
});

test('a temporary directory that contains a mount stays writable and keeps its caches', async (context) => {
  await requireOverlayRunner(context);
  const temp = createTempDirectory(context, { 'cache/entry': 'warm', masked: 'hidden', 'mounted/.keep': '' });
  const mountScript =
    'mount --bind "$0" /var/tmp && mount -t tmpfs app /var/tmp/mounted && exec setpriv --inh-caps -all "$@"';
  const unshare = [
    requireSystemProgram(context, 'unshare'),
    ...(process.getuid?.() === 0 ? ['-m'] : ['-Ucm', '--keep-caps']),
  ];
  const { calls } = await startHost(context, createTempDirectory(context), [...unshare, 'sh', '-c', mountScript, temp]);
  const fixture = createOverlayFixture(context);
  const serve = (line: string) =>
    calls.start('check', createOverlaySpec(fixture, line)).then(() => calls.lookUp('check'));
  expect(await serve('cd /var/tmp; tee new <cache/entry')).toEqual({ exitCode: 0, text: 'warm' });
  expect(readFileSync(join(temp, 'new'), 'utf8')).toBe('warm');
  for (const line of ['cat /var/tmp/masked', 'ls /var/tmp', 'touch /var/tmp/mounted/file']) {
    expect(await serve(line)).toMatchObject({ reason: 'tainted', detail: expect.stringContaining('hidden') });
  }
});

test('a launcher that closes the output descriptors fails the run', async (context) => {
  const { start } = await requireOverlayHarness(context);
  const sandbox = { launcher: ['/bin/sh', '-c', 'exec "$@" 3>&-', 'sh'], env: {}, excludedPaths: [] };
  expect(await lookUp(start('echo lost', { sandbox }))).toMatchObject({ reason: 'error' });
});

test("a launcher's syscalls after the start of the command are not violations", async (context) => {
  const { start } = await requireOverlayHarness(context);
  // Opening the FIFO waits for the command. Reading the socket table would be a violation for the command.
  const launcherScript =
    'mkfifo /dev/shm/p; exec 9<&0; "$@" <&9 & exec 8>/dev/shm/p; echo ok >&8 </proc/net/tcp; exec 8>&-; wait';
  const sandbox = { launcher: ['/bin/sh', '-c', launcherScript, 'sh'], env: {}, excludedPaths: [] };
  expect(await lookUp(start('cat /dev/shm/p', { sandbox }))).toEqual({ exitCode: 0, text: 'ok\n' });
});

test('a run and its new sessions have low priority until the run is promoted', async (context) => {
  await requireOverlayRunner(context);
  const backend = (await openBackend(context)) as RunnerBackend;
  const seconds = `600.${process.pid}5`;
  const run = startJob(
    context,
    backend,
    createOverlaySpec(createOverlayFixture(context), `setsid sleep ${seconds} & sleep ${seconds}`),
  );
  const readPriorities = () =>
    findProcesses(`sleep\0${seconds}`).map((pid) => ({
      isGroupLowered: readKernelFile(`/proc/${pid}/autogroup`)?.endsWith('nice 19'),
      isProcessLowered: Number(readKernelFile(`/proc/${pid}/stat`)?.split(' ')[18]) > 0,
    }));
  await expect
    .poll(() => readPriorities().map(({ isGroupLowered, isProcessLowered }) => isGroupLowered || isProcessLowered), {
      timeout: 100_000,
    })
    .toEqual([true, true]);
  run.promote();
  await expect.poll(() => readPriorities().filter(({ isGroupLowered }) => isGroupLowered)).toEqual([]);
});
