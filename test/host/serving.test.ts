import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import type { LineCheck } from '../../src/engine/operation.ts';
import type { SessionCheckJob } from '../../src/host/checks/executor.ts';
import { CheckLookupHandler } from '../../src/host/checks/lookup.ts';
import { ShellEnvironmentCache } from '../../src/host/checks/shell-environments.ts';
import type { ShellContext, ShellRequest } from '../../src/host/checks/shell-request.ts';
import type { PermissionDecision } from '../../src/host/client.ts';
import { SessionReads } from '../../src/host/reads/session-reads.ts';
import { parseShellCall } from '../../src/shell/shell-call.ts';
import { createTempDirectory } from '../harness/files.ts';
import { createDispatcherFixture, createWorkspaceFixture, read, ScriptedClient } from './harness.ts';

const jobContext: ShellContext = {
  env: { PATH: '/bin', SHLVL: '1' },
  umask: 0o22,
  descriptors: { stdout: 'file', stderr: 'file' },
  isSandboxed: false,
};

interface LookupDifference {
  line?: string;
  request?: Partial<ShellRequest>;
  context?: Partial<ShellContext>;
  decision?: PermissionDecision;
  isWaiting?: boolean;
}

/** Creates a job with three lines of output, and a lookup that differs from the job's context by `difference`. */
async function createLookupFixture(
  context: TestContext,
  { line = 'npm test', isWaiting = true, ...difference }: LookupDifference = {},
) {
  const { cwd, grants, createPermissions } = createWorkspaceFixture(context);
  await grants.add({ kind: 'check-ran' });
  const client = Object.assign(new ScriptedClient(), difference.decision && { decision: difference.decision });
  const lineCheck = parseShellCall(line, cwd).checks[0] as LineCheck;
  const output = { exitCode: 1, stdout: join(createTempDirectory(context, { out: 'a\nb\nc\n' }), 'out') };
  const run = {
    context: jobContext,
    sandbox: undefined,
    done: Promise.resolve({}),
    promote() {},
    validate: async () => undefined,
    commit: vi.fn(async () => undefined),
    discard: vi.fn(async () => {}),
    getOutput: () => output,
  } satisfies SessionCheckJob;
  const { engine, dispatcher, discards } = createDispatcherFixture(context, lineCheck.check, () => run);
  const lookupHandler = new CheckLookupHandler(dispatcher, client, createPermissions(client));
  dispatcher.dispatch({ type: 'session-started', cwd });
  dispatcher.dispatch({ type: 'call-started', id: 'a', call: parseShellCall(line, cwd) });
  const request: ShellRequest = {
    ...({
      type: 'lookup',
      argv: lineCheck.check.argv,
      cwd,
      script: line,
      isReproducible: true,
      hasMergedStreams: true,
    } as const),
    context: { ...jobContext, ...difference.context },
    ...difference.request,
  };
  const lookUp = () =>
    lookupHandler.lookUp('a', lineCheck, { request, cancelled: new Promise(() => {}), confirm: async () => isWaiting });
  return { engine, dispatcher, lookupHandler, run, output, discards, lookUp };
}

describe('a check', () => {
  test('is served once, and retained until the session ends', async (context) => {
    const { lookUp, lookupHandler, output, run } = await createLookupFixture(context, {
      context: { env: { PATH: '/bin', SHLVL: '2' } },
    });
    expect([await lookUp(), await lookUp()]).toEqual([output, undefined]);
    expect([run.commit.mock.calls.length, run.discard.mock.calls.length]).toEqual([1, 0]);
    await lookupHandler.close();
    expect(run.discard).toHaveBeenCalled();
  });

  const sandbox = { launcher: ['sandbox'], env: {}, excludedPaths: [] };
  test.for<[string, LookupDifference, string]>([
    ['has another variable', { context: { env: { ...jobContext.env, CI: '1' } } }, 'environment-changed'],
    ['lacks a variable', { context: { env: {} } }, 'environment-changed'],
    ['has a symlinked PWD', { context: { env: { ...jobContext.env, PWD: '/link' } } }, 'environment-changed'],
    ['has another umask', { context: { umask: 0o77 } }, 'environment-changed'],
    ['is in a sandbox', { context: { isSandboxed: true } }, 'environment-changed'],
    ['would now get a sandbox', { decision: { status: 'allowed', sandbox } }, 'environment-changed'],
    ['has a terminal or input', { request: { isReproducible: false } }, 'streams'],
    ['merges streams that were captured separately', { line: 'npm test | tail' }, 'streams'],
    ['would stop reading early', { line: 'npm test 2>&1 | head -2' }, 'streams'],
    ['is now denied', { decision: { status: 'refused' } }, 'not-permitted'],
    ['has been cancelled', { isWaiting: false }, 'interrupted'],
  ])('is neither served nor committed if the call %s', async ([, difference, reason], context) => {
    const { lookUp, discards, run } = await createLookupFixture(context, difference);
    expect([await lookUp(), discards]).toEqual([undefined, [reason]]);
    expect(run.commit).not.toHaveBeenCalled();
  });

  test('misses and is discarded after an internal error in the engine', async (context) => {
    const { lookUp, engine, run } = await createLookupFixture(context);
    context.onTestFinished(vi.spyOn(console, 'error').mockReturnValue().mockRestore);
    vi.spyOn(engine, 'handleEvents').mockImplementation(() => {
      throw new Error('injected');
    });
    expect(await lookUp()).toBeUndefined();
    expect(run.discard).toHaveBeenCalled();
  });
});

test("a job inherits the shell's symlinked PWD", (context) => {
  const [cwd, link] = [createTempDirectory(context, { 'pkg/a': '' }), join(createTempDirectory(context), 'link')];
  symlinkSync(cwd, link);
  const environments = new ShellEnvironmentCache();
  environments.recordShell({ cwd: link, context: { ...jobContext, env: { PWD: link } } });
  const { checks } = parseShellCall('npm test; cd pkg; npm test', cwd);
  expect(checks.map(({ check }) => environments.predictContext(check)?.env.PWD)).toEqual([link, join(cwd, 'pkg')]);
});

test.for([
  ['allowed', 'allowed', { sentCount: 1, served: true }],
  ['allowed', 'refused', { sentCount: 1, served: false }],
  ['refused', 'allowed', { sentCount: 0, served: false }],
] as const)(
  'a read that is %s when prefetched and %s when called',
  async ([statusAtStart, statusAtLookup, expected], context) => {
    const { grants, createPermissions } = createWorkspaceFixture(context);
    await grants.add({ kind: 'used-server', server: read.server });
    const client = Object.assign(new ScriptedClient(), { decision: { status: statusAtStart } as PermissionDecision });
    const source = { fetch: vi.fn(async () => ({ result: '' })), drop() {} };
    const { dispatcher, discards } = createDispatcherFixture(context, read, (job) => reads.startJob(job, read));
    const reads: SessionReads = new SessionReads({
      dispatcher,
      permissions: createPermissions(client),
      serverSettings: {},
      hasStatsTool: false,
      openCalls: new Map(),
      getClientSource: () => source,
      getStats: () => ({}),
      observe() {},
    });
    const tools = [{ name: read.tool, readOnly: true }];
    const serverChanged = {
      type: 'server-changed',
      server: { name: read.server, identity: '', location: 'remote', tools },
    } as const;
    dispatcher.dispatch(serverChanged);
    await expect.poll(() => source.fetch.mock.calls.length + discards.length).toBeGreaterThan(0);
    const sentCount = source.fetch.mock.calls.length;
    client.decision = { status: statusAtLookup };
    expect({ sentCount, served: (await reads.lookUp(source, 'a', read)) !== undefined }).toEqual(expected);
  },
);
