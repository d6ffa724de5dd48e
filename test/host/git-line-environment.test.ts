import { expect, test } from 'vitest';
import { removeGitLineSetting } from '../../src/clients/claude/session/client.ts';
import { ShellEnvironmentCache } from '../../src/host/checks/shell-environments.ts';
import type { ShellContext } from '../../src/host/checks/shell-request.ts';
import { createCheck } from '../harness/recorded-session.ts';

test.for([
  ["'safe.bareRepository=explicit'", undefined],
  ["'core.pager=cat' 'safe.bareRepository=explicit'", "'core.pager=cat'"],
  ["'core.pager=cat'", "'core.pager=cat'"],
] as const)('after a shell with GIT_CONFIG_PARAMETERS %s, a check is expected to have %s', ([value, expected]) => {
  const check = createCheck(['npm', 'test']);
  const environments = new ShellEnvironmentCache({ normalizeEnvironment: removeGitLineSetting });
  const descriptors = { stdout: 'file', stderr: 'file' } as const;
  const context: ShellContext = { env: { GIT_CONFIG_PARAMETERS: value }, umask: 0o22, descriptors, isSandboxed: false };
  environments.recordShell({ cwd: check.cwd, context });
  expect(environments.predictContext(check)?.env.GIT_CONFIG_PARAMETERS).toBe(expected);
});
