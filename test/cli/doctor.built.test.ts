import { readdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { execaSync } from 'execa';
import { describe, expect, type TestContext, test } from 'vitest';
import type { DoctorReport } from '../../src/cli/commands/doctor.ts';
import { formatIsolationFix } from '../../src/cli/commands/doctor-fixes.ts';
import type { Check } from '../../src/engine/operation.ts';
import { toCheckCommand } from '../../src/predict/checks/command.ts';
import { DurationModel } from '../../src/predict/checks/durations.ts';
import { OverlayBackend } from '../../src/runner/overlay/backend.ts';
import { parseCheck } from '../../src/shell/shell-call.ts';
import { GrantStore } from '../../src/store/grants.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { runSpeculate } from '../harness/cli.ts';
import { createTempDirectory, writeFiles } from '../harness/files.ts';
import { createFixture } from '../harness/fixture.ts';
import { listenForTest } from '../harness/loopback.ts';
import { createMockServer, startMockHttpServer } from '../harness/mcp-server.ts';
import { createCheck, createSettings, RecordedSession } from '../harness/recorded-session.ts';
import { requireProgram, requireTool } from '../harness/requirements.ts';

const scripts = { test: 'node --test', lint: 'eslint --fix .', typecheck: 'tsc --noEmit', build: 'tsc' };

function createDoctorFixture(context: TestContext, config: object = {}, env: Record<string, string> = {}) {
  const fixture = createFixture(context, { 'package.json': JSON.stringify({ scripts }) });
  writeFiles(fixture.root, { 'speculate/config.jsonc': JSON.stringify(config) });
  const flags = ['--config', join(fixture.root, 'speculate/config.jsonc')];
  const run = (...args: string[]) => runSpeculate(fixture, args, { XDG_CONFIG_HOME: fixture.root, ...env });
  const readReport = async (): Promise<DoctorReport> => JSON.parse((await run('doctor', '--json', ...flags)).stdout);
  const readReasons = async () =>
    Object.fromEntries((await readReport()).checks.map(({ command, why }) => [command, why]));
  const grants = new GrantStore(createSettings(fixture.state), fixture.project);
  return { fixture, flags, run, readReport, readReasons, grants };
}

describe('speculate doctor', () => {
  test('reports for each check why it is or is not predicted, with isolation', async (context) => {
    const { fixture, grants, readReasons } = createDoctorFixture(context, { checks: { exclude: ['npm run type*'] } });
    requireTool(context, 'isolated runs', !(await new OverlayBackend({ stateDir: fixture.state }).probe()));
    expect(await readReasons()).toEqual({
      'npm test': 'no check has run here yet',
      'npm run lint': expect.stringContaining('fixes'),
      'npm run typecheck': 'checks.exclude matches the command',
      'npm run build': 'no check has run here yet',
    });
    await grants.add({ kind: 'check-ran' });
    expect((await readReasons())['npm test']).toContain('as an isolated run');
  });

  test('prints the `allow` command for a check, without isolation', async (context) => {
    const env = { PATH: createTempDirectory(context) };
    const { fixture, grants, run, readReport, readReasons } = createDoctorFixture(context, {}, env);
    await grants.add({ kind: 'check-ran' });
    const cause = process.platform === 'linux' ? 'no-bubblewrap' : 'platform';
    expect((await readReport()).shadowRuns).toMatchObject({ available: false, cause });
    expect(await run('doctor')).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining("speculate allow 'npm test'"),
    });
    await run('allow', 'npm test && pytest');
    expect(await readReasons()).toMatchObject({
      'npm test': expect.stringMatching(/^in place/),
      pytest: expect.stringMatching(/^in place/),
      'npm run build': 'builds never run speculatively in place',
    });

    const store = new ModelStore(createSettings(fixture.state));
    const durations = new DurationModel(store.getWorkspaceState(fixture.project));
    const command = toCheckCommand(parseCheck('pytest', fixture.project) as Check, fixture.project);
    for (let job = 0; job < 3; job++) durations.recordFailure(command);
    await store.save();
    new RecordedSession(fixture.state, { workspace: fixture.project })
      .recordDiscard(createCheck(['pytest']), 900, { reason: 'writes-files', detail: 'out.db' })
      .recordMiss(createCheck(['pytest']), 900)
      .end();
    expect((await run('doctor')).stdout).toMatch(/kept being discarded.*\n.*\n.*Last discard.*\(out\.db\)/);
  });

  test('reports a failed self-test even if bubblewrap is installed', async (context) => {
    if (process.platform !== 'linux') context.skip('needs Linux');
    const bwrap = '#!/bin/sh\necho "bwrap: No permissions to create new namespace" >&2\nexit 1\n';
    const { run } = createDoctorFixture(
      context,
      {},
      { PATH: createTempDirectory(context, { bwrap }), container: 'docker' },
    );
    expect((await run('doctor')).stdout).toMatch(
      /not available\n.*No permissions.*seccomp=unconfined.*-v speculate-state/s,
    );
  });

  test('the AppArmor fix quotes a bubblewrap path with shell metacharacters', (context) => {
    const shell = requireProgram(context, 'sh');
    const bubblewrap = join(createTempDirectory(context, { "it's $HOME/bwrap": '' }), "it's $HOME/bwrap");
    const echoCommand = formatIsolationFix({ reason: 'unavailable', cause: 'apparmor', bubblewrap }, false)[1]?.split(
      ' | ',
    )[0];
    expect(execaSync(shell, ['-c', `${echoCommand}`]).stdout).toContain(
      `"${bubblewrap}" flags=(unconfined) { userns, }`,
    );
  });

  test("reports the workspace's last miss, and unreadable state", async (context) => {
    const { fixture, run, grants } = createDoctorFixture(context, { checks: { pin: { lint: 'vitest --watch' } } });
    const check = createCheck(['npm', 'test']);
    const failure = { reason: 'tainted', detail: 'it connected to port 5432' } as const;
    new RecordedSession(fixture.state, { workspace: fixture.project })
      .recordServed(check, 900)
      .recordMiss(check, 900, failure)
      .log.close();
    new RecordedSession(fixture.state).recordMiss(check, 900, { reason: 'slower' }).log.close();
    await grants.add({ kind: 'check-ran' });
    const grantsDirectory = join(fixture.state, 'consent');
    writeFileSync(join(grantsDirectory, readdirSync(grantsDirectory)[0] as string), '{');
    const { stdout, exitCode } = await run('doctor', '--config', join(fixture.root, 'speculate/config.jsonc'));
    expect(stdout).toMatch(
      /Served 1 of 2\.\n.*Last miss.*an isolation violation may have changed the job.s result \(it connected to port 5432\)/,
    );
    expect(stdout).toMatch(/Errors\n.*corrupt.*\n.*checks\.pin\.lint/);
    expect(exitCode).toBe(1);
  });

  test("lists each server's tools only with --config, without header values", async (context) => {
    const local = createMockServer(context, { tools: [{ name: 'wait_for_build' }] });
    const hosted = await startMockHttpServer(context, { protocol: 'stateless' });
    const echoingServer = createServer(({ headers }, response) => {
      response.writeHead(401, { 'content-type': 'text/plain' }).end(`Bad key: ${headers.authorization}`);
    });
    const headers = { Authorization: `Bearer \${KEY}` };
    const servers = {
      local: { command: local.command, deny: ['get_blob', 'get_itme'] },
      hosted: { url: `${hosted.url}/\${KEY}?key=\${KEY}`, headers, mode: 'strict', allow: ['get_*'] },
      quoting: { url: await listenForTest(context, echoingServer), headers },
      missing: { command: ['no-such-server'] },
      unset: { url: hosted.url, headers: { 'X-Key': `\${NOT_SET}` } },
    };
    const { run, flags, readReport } = createDoctorFixture(context, { servers }, { KEY: 'hunter2' });
    expect([(await run('doctor')).exitCode, hosted.requests]).toEqual([0, []]);

    const [{ all, exitCode }, json] = await Promise.all([run('doctor', ...flags), readReport()]);
    expect(json.servers.map(({ tools, problem }) => problem ?? tools?.map(({ reason }) => reason))).toEqual([
      ['declared read-only', 'declared read-only', 'not declared', 'deny list', 'waits'].map((text) =>
        expect.stringContaining(text),
      ),
      ['strict mode', 'on the allow list', 'not declared', 'on the allow list'].map((text) =>
        expect.stringContaining(text),
      ),
      expect.stringContaining('Bad key: Bearer ***'),
      expect.stringContaining('Cannot start no-such-server'),
      expect.stringContaining('NOT_SET'),
    ]);
    expect(all).toMatch(/"deny" names get_itme.*update_item +no .*Headers: Authorization/s);
    expect(all + JSON.stringify(json)).not.toContain('hunter2');
    expect([exitCode, local.listCalls(), hosted.listCalls()]).toEqual([1, [], []]);
  });
});
