import { execa } from 'execa';
import { getProgramPath } from '../../src/platform/package-files.ts';
import type { Scope } from '../harness/files.ts';
import { createFixture } from '../harness/fixture.ts';

/** Creates a fixture, and functions that run the CLI in it. */
export function createUser(scope: Scope) {
  const fixture = createFixture(scope);
  const options = { cwd: fixture.project, env: fixture.env, extendEnv: false, reject: false };
  const runCli = (...args: string[]) => execa(process.execPath, [getProgramPath('speculate'), ...args], options);
  const runJson = async (...args: string[]) => JSON.parse((await runCli(...args, '--json')).stdout);
  return { ...fixture, runCli, runJson };
}
