import { chownSync } from 'node:fs';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { getPackagePath } from '../../../src/platform/package-files.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { requireOverlayRunner, requireSystemProgram } from './harness.ts';

const nobodyId = 65_534;
const suites = ['differential', 'file-operations', 'violations', 'commit', 'sandbox-launchers'];

// Without root a run uses another launcher: a user namespace, with no access to other users' files.
test.runIf(process.getuid?.() === 0)('the overlay suites pass without root', { timeout: 900_000 }, async (context) => {
  await requireOverlayRunner(context);
  const home = createTempDirectory(context);
  chownSync(home, nobodyId, nobodyId);
  const dropPrivileges = `${requireSystemProgram(context, 'setpriv')} --reuid ${nobodyId} --regid ${nobodyId} --clear-groups`;
  // The checkout may be in a directory that only root can enter, so it is bind-mounted in a private mount namespace.
  const script = `mount --bind "$0" /mnt && cd /mnt && exec ${dropPrivileges} "$@"`;
  const vitest = [process.execPath, 'node_modules/vitest/vitest.mjs', 'run', '--no-cache', '--configLoader=runner'];
  const { exitCode, all } = await execa(
    'unshare',
    [
      '-m',
      'sh',
      '-c',
      script,
      getPackagePath('.'),
      ...vitest,
      ...suites.map((name) => `test/runner/overlay/${name}.built.test.ts`),
    ],
    {
      env: { PATH: process.env.PATH, CI: process.env.CI, HOME: home, NO_COLOR: '1' },
      extendEnv: false,
      all: true,
      reject: false,
    },
  );
  expect(exitCode, all).toBe(0);
});
