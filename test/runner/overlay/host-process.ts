import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { createBirpc } from 'birpc';
import { buildSync } from 'esbuild';
import { afterAll } from 'vitest';
import { getPackagePath, getProgramPath } from '../../../src/platform/package-files.ts';
import type { Scope } from '../../harness/files.ts';
import type { FakeHostCalls } from './fake-host.ts';
import { bubblewrapPaths } from './harness.ts';

const dir = mkdtempSync(join(tmpdir(), 'spec-'));
afterAll(() => rmSync(dir, { recursive: true }));

/** Bundles fake-host.ts once, because tests start hundreds of hosts, next to symlinks to `dist` and `node_modules`. */
function buildHost(): string {
  const outfile = join(dir, 'test/overlay/host.mjs');
  if (existsSync(outfile)) return outfile;
  for (const name of ['dist', 'node_modules']) symlinkSync(getPackagePath(name), join(dir, name));
  const entryPoints = [join(import.meta.dirname, 'fake-host.ts')];
  buildSync({ entryPoints, outfile, bundle: true, packages: 'external', format: 'esm', platform: 'node' });
  return outfile;
}

/** Starts a fake host in a child process. Calls reject once the process has exited. */
export async function startHost(scope: Scope, stateDir: string, wrapper: string[] = []) {
  const [execPath, ...execArgv] = [...wrapper, process.execPath];
  const child = fork(buildHost(), [stateDir, ...bubblewrapPaths], { execPath, execArgv });
  const exited = once(child, 'exit');
  const kill = async () => {
    child.kill('SIGKILL');
    await exited;
  };
  scope.onTestFinished(kill);
  await Promise.race([once(child, 'message'), exited]);
  const calls = createBirpc<FakeHostCalls>(
    {},
    { post: (data) => child.send(data), on: (listener) => child.on('message', listener), timeout: -1 },
  );
  void exited.then(() => calls.$close());
  return { calls, kill };
}

/** Runs the recovery program, as the agent's shell does if the host is killed during a commit. */
export async function runRecovery(stateDir: string): Promise<void> {
  await promisify(execFile)(process.execPath, [getProgramPath('recover'), stateDir]);
}
