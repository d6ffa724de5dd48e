import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createLaunchDirectory } from '../../../src/clients/claude/launch/launch-directory.ts';
import { defaultSettings } from '../../../src/engine/settings.ts';
import { createTempDirectory } from '../../harness/files.ts';

test('removes only the launch directory without a lease, although its pid is in use', async (context) => {
  const settings = { ...defaultSettings, state: { ...defaultSettings.state, path: createTempDirectory(context) } };
  const leasedDirs = [await createLaunchDirectory(settings, false), await createLaunchDirectory(settings, true)];
  const orphanDir = join(settings.state.path, 'launches', `${process.pid}-orphan`);
  mkdirSync(orphanDir);
  await createLaunchDirectory(settings, false);
  expect([...leasedDirs, orphanDir].map((dir) => existsSync(dir))).toEqual([true, true, false]);
});
