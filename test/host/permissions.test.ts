import { join } from 'node:path';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import { capabilitiesByMode } from '../../src/engine/job.ts';
import type { Check, Operation } from '../../src/engine/operation.ts';
import type { PermissionDecision } from '../../src/host/client.ts';
import type { Permissions } from '../../src/host/permissions.ts';
import { findWorkspace } from '../../src/platform/git.ts';
import { parseCheck, parseShellCall } from '../../src/shell/shell-call.ts';
import { createTempDirectory, writeFiles } from '../harness/files.ts';
import { createWorkspaceFixture, read, readCall, ScriptedClient } from './harness.ts';

/** Creates a workspace in which an earlier session ran a check and used the server. */
async function createPermissionFixture(
  context: TestContext,
  decision: PermissionDecision | Error = { status: 'allowed' },
) {
  const fixture = createWorkspaceFixture(context);
  await fixture.grants.add({ kind: 'check-ran' }, { kind: 'used-server', server: read.server });
  const client = Object.assign(new ScriptedClient(), { decision });
  const createCheck = (line = 'npm test', cwd = fixture.cwd) => parseCheck(line, cwd) as Check;
  return { ...fixture, client, createCheck, createCall: (line = 'npm test') => parseShellCall(line, fixture.cwd) };
}

const authorizeAll = (permissions: Permissions, ...operations: Operation[]) =>
  Promise.all(
    operations.map(async (item) => !('reason' in (await permissions.authorizeJob(item, capabilitiesByMode.tracked)))),
  );

test.for<[string, PermissionDecision | Error, boolean]>([
  ['allows', { status: 'allowed' }, true],
  ['denies', { status: 'refused' }, false],
  ['fails to decide', new Error('gone'), false],
])('earlier runs do not change the result if the client %s', async ([, decision, expected], context) => {
  const { createPermissions, client, createCheck, createCall } = await createPermissionFixture(context, decision);
  const permissions = createPermissions(client);
  for (const item of [createCall(), readCall]) {
    permissions.recordExecution(item);
    permissions.recordClassifierApproval(item);
  }
  expect(await authorizeAll(permissions, createCheck(), read)).toEqual([expected, expected]);
});

test('a check needs an earlier check in the workspace, and a read an earlier call of its server', async (context) => {
  const { cwd, createPermissions } = createWorkspaceFixture(context);
  const [permissions, lint] = [createPermissions(new ScriptedClient()), parseCheck('npm run lint', cwd) as Check];
  expect(await authorizeAll(permissions, lint, read)).toEqual([false, false]);
  permissions.recordExecution(parseShellCall('npm test', cwd));
  expect(await authorizeAll(permissions, lint, read)).toEqual([true, false]);
  permissions.recordExecution(readCall);
  expect(await authorizeAll(permissions, read, { ...read, server: 'other' })).toEqual([true, false]);
});

test('a nested repository permits no job until a check has run there', async (context) => {
  const { cwd, createPermissions, client, createCheck, createCall } = await createPermissionFixture(context);
  const [permissions, nestedCheck] = [createPermissions(client), createCheck('npm test', join(cwd, 'vendor'))];
  permissions.recordExecution(createCall());
  expect(await authorizeAll(permissions, nestedCheck)).toEqual([false]);
  permissions.recordExecution(createCall('cd vendor && npm run lint'));
  expect(await authorizeAll(permissions, nestedCheck)).toEqual([true]);
});

test('a user hook permits only checks that have already passed that hook', async (context) => {
  const { createPermissions, client, createCheck, createCall } = await createPermissionFixture(context, {
    status: 'allowed',
    hasUserHook: true,
  });
  const permissions = createPermissions(client);
  for (const item of [createCall(), readCall]) permissions.recordExecution(item);
  expect(await authorizeAll(permissions, createCheck(), createCheck('npm test -- a.test.ts'), read)).toEqual([
    true,
    false,
    false,
  ]);
});

test('a denial applies to every redirection until the command has run', async (context) => {
  const { createPermissions, client, createCheck, createCall } = await createPermissionFixture(context);
  const permissions = createPermissions(client);
  permissions.recordDenial(createCall());
  expect(await authorizeAll(permissions, createCheck('npm test 2>/dev/null'))).toEqual([false]);
  permissions.recordExecution(createCall());
  expect(await authorizeAll(permissions, createCheck('npm test 2>/dev/null'))).toEqual([true]);
});

describe('without a rule', () => {
  const noRule = { status: 'no-rule' } as const;

  test("a dialog's approval covers a check and its selections, in that session only", async (context) => {
    const { createPermissions, client, createCheck, createCall } = await createPermissionFixture(context, noRule);
    const permissions = createPermissions(client);
    for (const item of [createCall(), readCall]) permissions.recordExecution(item);
    const operations = [createCheck(), createCheck('npm test -- a.test.ts'), createCheck('npm run lint'), read];
    expect(await authorizeAll(permissions, ...operations)).toEqual([true, true, false, false]);
    expect(await authorizeAll(createPermissions(client), createCheck())).toEqual([false]);
  });

  test("a classifier's approval persists, for a read only in the same permission mode", async (context) => {
    const { createPermissions, client, createCheck, createCall } = await createPermissionFixture(context, noRule);
    for (const item of [createCall(), readCall]) createPermissions(client).recordClassifierApproval(item);
    expect(await authorizeAll(createPermissions(client), createCheck(), read)).toEqual([true, true]);
    client.permissionMode = 'default';
    expect(await authorizeAll(createPermissions(client), read)).toEqual([false]);
  });

  test("a classifier's approval is stored without the secrets in its command", async (context) => {
    const { createPermissions, client, grants, createCall } = await createPermissionFixture(context, noRule);
    createPermissions(client).recordClassifierApproval(createCall('pytest --db-password hunter2'));
    await expect.poll(() => grants.list().at(-1)).toMatchObject({ command: 'pytest --db-password ***' });
  });

  test('approvals apply, with one notification, unless rulesOnly is set', async (context) => {
    const { createPermissions, client, createCheck, createCall } = await createPermissionFixture(context, noRule);
    const [standard, strict] = [createPermissions(client), createPermissions(client, { rulesOnly: true })];
    for (const permissions of [standard, strict]) permissions.recordExecution(createCall());
    standard.recordClassifierApproval(readCall);
    expect([await authorizeAll(strict, createCheck(), read), client.notifications]).toEqual([[false, false], []]);
    expect(await authorizeAll(standard, createCheck(), read)).toEqual([true, true]);
    expect(client.notifications).toEqual([expect.stringContaining('speculate allow --list')]);
  });
});

test('without a client, only previously called tools are permitted, unless rulesOnly is set', async (context) => {
  const { createPermissions } = await createPermissionFixture(context);
  context.onTestFinished(vi.spyOn(console, 'error').mockReturnValue().mockRestore);
  const permissions = createPermissions();
  permissions.recordExecution(readCall);
  expect(await authorizeAll(permissions, read, { ...read, tool: 'get_other' })).toEqual([true, false]);
  expect(await authorizeAll(createPermissions(undefined, { rulesOnly: true }), read)).toEqual([false]);
});

test("a directory with a copy of a worktree's .git file is a separate workspace", (context) => {
  const root = createTempDirectory(context, { 'main/.git/worktrees/a/commondir': '../..' });
  const dotGit = `gitdir: ${root}/main/.git/worktrees/a`;
  writeFiles(root, { 'main/.git/worktrees/a/gitdir': `${root}/a/.git`, 'a/.git': dotGit, 'copy/.git': dotGit });
  expect(['a', 'copy'].map((name) => findWorkspace(join(root, name)))).toEqual([`${root}/main`, `${root}/copy`]);
});
