import { execa } from 'execa';
import { getProgramPath } from '../../src/platform/package-files.ts';
import type { Fixture } from './fixture.ts';

/** Runs the built `speculate` in the environment of `fixture`. Does not throw on a non-zero exit code. */
export function runSpeculate(fixture: Fixture, args: readonly string[], env: Record<string, string> = {}) {
  const options = {
    cwd: fixture.project,
    env: { ...fixture.env, ...env },
    extendEnv: false,
    reject: false,
    all: true,
  } as const;
  return execa(process.execPath, [getProgramPath('speculate'), ...args], options);
}
