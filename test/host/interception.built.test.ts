import { chmodSync, existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { execa } from 'execa';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import { toBuiltInCall } from '../../src/clients/claude/session/calls.ts';
import { type CheckSettings, defaultSettings } from '../../src/engine/settings.ts';
import { parseShellRequest } from '../../src/host/checks/shell-request.ts';
import { createInPlaceGrant, parseChecksToAllow } from '../../src/host/grant-rules.ts';
import type { Host } from '../../src/host/host.ts';
import { openSession } from '../../src/host/ipc/election.ts';
import { formatStartupLine } from '../../src/host/ipc/session-address.ts';
import { makeFifos } from '../../src/platform/fifo.ts';
import { getPackagePath } from '../../src/platform/package-files.ts';
import { parseShellCall } from '../../src/shell/shell-call.ts';
import { createTempDirectory } from '../harness/files.ts';
import { requireProgram } from '../harness/requirements.ts';

const wrapInEval = (line: string) => `eval '${line}'`;

/** Shell text in which a client might wrap a line. */
const wrappers: Record<string, (line: string) => string> = {
  'a suffix and other quoting': (line) => `{ eval "${line.replaceAll('|', '</dev/null |')}; (exit \\$?) && :"; } 3>&1`,
  'an encoded line': (line) => `eval "$(echo ${Buffer.from(line).toString('base64')} | base64 -d)"`,
  'changes to the environment': (line) => `export PATH=/guard:$PATH ADDED=1; unset REMOVED; ${wrapInEval(line)}`,
};

/**
 * Starts a host that runs `pytest` in place. Each run prints its directory and logs to `~/runs`. Once `~/slow` exists,
 * a run keeps `~/busy` until interrupted, and then creates `~/stopped`.
 */
async function startHostFixture(
  context: TestContext,
  shell: string,
  checks: Partial<CheckSettings> = {},
  wrap = wrapInEval,
) {
  const pytest = `#!/bin/sh
trap 'rm ~/busy; : > ~/stopped; exit' INT
pwd | tee -a ~/runs
sleep 0.2
while [ -e ~/slow ]; do : > ~/busy; sleep 0.05; done
`;
  const [cwd, home] = [createTempDirectory(context), createTempDirectory(context, { 'bin/pytest': pytest })];
  const settings = {
    ...defaultSettings,
    state: { ...defaultSettings.state, path: join(home, 'state') },
    checks: { ...defaultSettings.checks, lowPriority: false, ...checks },
  };
  const sessionHandle = await openSession({
    name: 'test',
    session: 'test',
    cwd,
    settings,
    createClient: () => ({
      checkPermission: async () => ({ status: 'allowed' as const }),
      launch: ([program = '', ...args]: readonly string[]) => execa(program, args),
    }),
  });
  context.onTestFinished(sessionHandle.close);
  const host = sessionHandle.hosting?.host as Host;
  await host.grants.add(...parseChecksToAllow('pytest', cwd, defaultSettings.checks).map(createInPlaceGrant));
  const env = { HOME: home, REMOVED: '1', PATH: `${home}/bin:${process.env.PATH}` };
  let callCount = 0;
  function startCall(line: string, background?: boolean): string {
    const id = String(++callCount);
    host.observe({
      type: 'call-started',
      id,
      call: toBuiltInCall({ tool: 'Bash', cwd, input: { command: line, run_in_background: background ?? false } }),
    });
    return id;
  }
  const finishCall = (id: string) => host.observe({ type: 'call-finished', id, failed: false });
  async function runShell(line: string, profile = ''): Promise<string> {
    await host.checks?.waitForCancelledJobs();
    const script = `${profile}\n${formatStartupLine(settings, 'test')}${wrap(line)}`;
    return (await execa(shell, ['-c', script], { cwd, env, extendEnv: false, stdin: 'ignore' })).stdout;
  }
  async function runCall(line: string, profile = ''): Promise<string> {
    const id = startCall(line);
    return runShell(line, profile).finally(() => finishCall(id));
  }
  const countRuns = () => readFileSync(join(home, 'runs'), 'utf8').split('\n').length - 1;
  /** Streams a call of `pytest`, and waits until its job has started. */
  async function streamCall(): Promise<void> {
    const initialCount = countRuns();
    host.observe({ type: 'call-streaming', id: String(callCount + 1), call: parseShellCall('pytest', cwd) });
    await expect.poll(countRuns).toBeGreaterThan(initialCount);
  }
  return { host, cwd, home, runCall, streamCall, startCall, finishCall, runShell };
}

describe.for(['bash', 'zsh'])('%s', (name) => {
  const overlapProbe = 'if [ -e ~/busy ]; then echo overlapped; else echo alone; fi';

  test.for([
    ['function', `pytest() { ${overlapProbe}; }`],
    ['alias', `shopt -s expand_aliases; user_pytest() { ${overlapProbe}; }; alias pytest=user_pytest`],
  ])("stops an in-place job before the user's %s runs", async ([, profile], context) => {
    const { home, runCall, streamCall } = await startHostFixture(context, requireProgram(context, name));
    await runCall('pytest; touch ~/slow');
    await streamCall();
    await expect.poll(() => existsSync(join(home, 'busy'))).toBe(true);
    expect(await runCall('pytest', profile)).toBe('alone');
  });

  test("is served only in the job's directory", async (context) => {
    const { host, cwd, home, runCall, streamCall } = await startHostFixture(context, requireProgram(context, name));
    expect(await runCall('pytest')).toBe(cwd);
    await streamCall();
    expect([await runCall('pytest'), host.servedCalls.has('2')]).toEqual([cwd, true]);
    await streamCall();
    expect(await runCall('pytest', 'cd')).toBe(home);
  });

  test("is served only if PWD has the job's spelling", async (context) => {
    const { cwd, home, runCall, streamCall } = await startHostFixture(context, requireProgram(context, name));
    const link = join(home, 'link');
    symlinkSync(cwd, link);
    expect(await runCall('pytest', 'cd ~/link')).toBe(link);
    await streamCall();
    expect(await runCall('pytest', 'cd ~/link')).toBe(link);
    await streamCall();
    expect(await runCall('pytest')).toBe(cwd);
  });

  test('reports the real process id of a program that the line also runs in the background', async (context) => {
    const { home, runCall } = await startHostFixture(context, requireProgram(context, name));
    writeFileSync(join(home, 'bin/npm'), '#!/bin/sh\necho $$ > ~/pid\n', { mode: 0o755 });
    const pid = await runCall('npm test; npm start & wait; echo $!');
    expect(readFileSync(join(home, 'pid'), 'utf8')).toBe(`${pid}\n`);
  });

  test("continues if a killed host's FIFO is not writable", async (context) => {
    const dir = createTempDirectory(context, {
      'start.sh': readFileSync(getPackagePath('shell/intercept.sh'), 'utf8'),
    });
    await makeFifos([join(dir, 'channels')]);
    chmodSync(dir, 0o755);
    chmodSync(join(dir, 'channels'), 0o444);
    const user = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : {};
    const script = '__speculate_dir=$PWD; . ./start.sh; echo reached';
    const { stdout } = await execa(requireProgram(context, name), ['-c', script], { cwd: dir, ...user });
    expect(stdout).toBe('reached');
  });
});

describe.for(Object.entries(wrappers))('with a wrapper that has %s', ([, wrap]) => {
  test.for(['bash', 'zsh'])('%s is served a check that has not run in the session', async (name, context) => {
    const { host, cwd, home, runCall, runShell, streamCall } = await startHostFixture(
      context,
      requireProgram(context, name),
      {},
      wrap,
    );
    await host.grants.add({ kind: 'check-ran' });
    await host.checks?.probeEnvironment('sleep 0', () => runShell('sleep 0'));
    writeFileSync(join(home, 'runs'), '');
    await streamCall();
    expect([await runCall('pytest'), host.servedCalls.has('1')]).toEqual([cwd, true]);
  });

  async function startWithJob(context: TestContext) {
    const harness = await startHostFixture(context, 'bash', {}, wrap);
    await harness.runCall('pytest');
    await harness.streamCall();
    return harness;
  }

  test('a read-only call and an unrelated shell do not prevent a hit', async (context) => {
    const { host, cwd, startCall, runShell } = await startWithJob(context);
    const id = startCall('pytest');
    startCall('echo concurrent');
    expect([await runShell('echo status'), await runShell('echo concurrent')]).toEqual(['status', 'concurrent']);
    expect([await runShell('pytest'), host.servedCalls.has(id)]).toEqual([cwd, true]);
  });

  test.for([false, true])(
    'another call never sees the shell function (background: %s)',
    async (background, context) => {
      const { startCall, finishCall, runShell } = await startWithJob(context);
      const otherId = startCall('type -t pytest', background);
      // A background call can return before its shell has started.
      if (background) finishCall(otherId);
      startCall('pytest');
      expect(await runShell('type -t pytest')).toBe('file');
    },
  );

  test('a concurrent call that cannot be served does not take the result', async (context) => {
    const { host, startCall, runShell } = await startWithJob(context);
    startCall('pytest');
    startCall('pytest', true);
    await Promise.all([runShell('pytest'), runShell('pytest')]);
    expect(host.servedCalls.size).toBe(0);
  });
});

describe('a client that runs the line in a child shell', () => {
  test('is reported at the third check', async (context) => {
    const { host, runCall } = await startHostFixture(context, 'bash', {}, (line) => `sh -c '${line}'`);
    const record = vi.spyOn(host.log, 'record');
    const warnings = [];
    for (let round = 0; round < 3; round++) {
      await runCall('pytest');
      warnings.push(await setImmediate().then(() => host.getResult().warning));
    }
    expect(warnings).toEqual([undefined, undefined, expect.stringContaining("no lookup from the call's shell")]);
    const misses = record.mock.calls.flatMap(([entry]) => (entry.type === 'miss' ? entry.reason : []));
    expect(misses).toEqual(Array(3).fill('not-intercepted'));
  });

  test('differs from a line that skips its check', async (context) => {
    const { host, runCall } = await startHostFixture(context, 'bash');
    for (let round = 0; round < 3; round++) await runCall('test -e missing && pytest; true');
    expect(await setImmediate().then(() => host.getResult().warning)).toBeUndefined();
  });
});

test('an external file change stops a running job', async (context) => {
  const { cwd, home, runCall, streamCall } = await startHostFixture(context, 'bash');
  await runCall('pytest; touch ~/slow');
  await streamCall();
  const hasStopped = () => {
    // The watcher may still be starting, so the change is repeated.
    writeFileSync(join(cwd, 'a.py'), '');
    return existsSync(join(home, 'stopped'));
  };
  await expect.poll(hasStopped, { interval: 200, timeout: 20_000 }).toBe(true);
});

test('a command that the config excludes is not predicted, even with a grant', async (context) => {
  const { host, runCall } = await startHostFixture(context, 'bash', { exclude: ['pytest'] });
  const record = vi.spyOn(host.log, 'record');
  await runCall('pytest');
  expect(record).toHaveBeenCalledWith(expect.objectContaining({ type: 'miss', detail: 'excluded' }));
});

test('a shell that could not list its environment is not reproducible', () => {
  const parseWithVariables = (...variables: string[]) =>
    parseShellRequest(['3', 'lookup', 'non-interactive', 'pytest', '/shop', 'pytest', '0022', ...variables, '']);
  expect([parseWithVariables('PATH=/bin')?.isReproducible, parseWithVariables()?.isReproducible]).toEqual([
    true,
    false,
  ]);
});
