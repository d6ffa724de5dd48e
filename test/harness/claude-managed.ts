import { spawnSync } from 'node:child_process';
import { readdirSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { writeFiles } from './files.ts';
import type { Fixture } from './fixture.ts';
import { requireTool } from './requirements.ts';
import type { SessionOptions } from './session.ts';

/** Gives the launch a private mount namespace in which /etc/claude-code holds `settings`. The real /etc is unchanged. */
export function createManagedSettings(
  context: TestContext,
  { root }: Fixture,
  settings: object,
): Required<Pick<SessionOptions, 'commandPrefix'>> {
  const managedDir = join(root, 'managed');
  writeFiles(managedDir, { 'managed-settings.json': JSON.stringify(settings) });
  // The mount point may not exist, so /etc is a tmpfs with a bind mount or a symlink for each real entry.
  const entries = readdirSync('/etc', { withFileTypes: true }).filter(({ name }) => name !== 'claude-code');
  const mounts = entries.flatMap((entry) => {
    const path = join('/etc', entry.name);
    return entry.isSymbolicLink() ? ['--symlink', readlinkSync(path), path] : ['--ro-bind-try', path, path];
  });
  const args = [
    '--dev-bind',
    '/',
    '/',
    '--tmpfs',
    '/etc',
    ...mounts,
    '--ro-bind',
    managedDir,
    '/etc/claude-code',
    '--',
  ];
  requireTool(context, 'bwrap with a mount namespace', spawnSync('bwrap', [...args, 'true']).status === 0);
  return { commandPrefix: ['bwrap', ...args] };
}
