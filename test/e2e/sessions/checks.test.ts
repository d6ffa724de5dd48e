import { globSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { describe, expect, test } from 'vitest';
import type { Agent } from '../../harness/agent.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { readFiles } from '../../harness/fixture.ts';
import { requireProgram } from '../../harness/requirements.ts';
import {
  findHostPid,
  formatTrace,
  listLookupResults,
  parseReport,
  readTrace,
  waitUntil,
  waitUntilReady,
} from '../../harness/trace.ts';
import { barrierFiles, setBarrier, startBlockedJob } from './barrier.ts';
import {
  bashSetups,
  clientSetups,
  createNoNamespaceOptions,
  createSessionFixture,
  projectFiles,
  readOnlyCheckFiles,
  readTestLog,
  runSpeculativeSession,
  serializeResults,
  warmUpPredictor,
} from './harness.ts';
import { isLookupPending } from './processes.ts';

describe.for(clientSetups)('$title', (setup) => {
  test('serves the edit loop, with the results and files of a session without Speculate', async (context) => {
    const [baselineFixture, speculativeFixture] = [
      await createSessionFixture(context, setup),
      await createSessionFixture(context, setup),
    ];
    const createEditLoop = (think?: () => Promise<void>) => async (agent: Agent) => {
      for (const value of [1, 2, 42]) {
        await agent.write('value.js', `${value}\n`);
        if (value > 1) await think?.();
        await agent.shell('set -o pipefail; npm test 2>&1 | tail -20');
      }
    };
    const expected = await runSpeculativeSession(context, setup, baselineFixture, { run: undefined }, createEditLoop());
    const session = await runSpeculativeSession(
      context,
      setup,
      speculativeFixture,
      {},
      createEditLoop(() => waitUntilReady(speculativeFixture)),
    );

    expect(serializeResults(session.agent, speculativeFixture)).toEqual(
      serializeResults(expected.agent, baselineFixture),
    );
    expect(session.agent.results.map(({ failed }) => failed)).toEqual([false, true, false, true, false, false]);
    expect(readFiles(speculativeFixture.project)).toEqual(readFiles(baselineFixture.project));
    expect(session.modelRequests).toBe(expected.modelRequests);
    expect(parseReport(session).checks.hits).toBe(2);
    expect(session.report).not.toMatch(/npm|value/);
  });
});

describe.for(bashSetups)('$title', (setup) => {
  test('serves a piped check from the second round', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      for (const value of [1, 2, 42]) {
        await agent.write('value.js', `${value}\n`);
        if (value > 1) await waitUntilReady(fixture);
        expect((await agent.shell('npm test 2>&1 | tail -20')).output).toContain(`test saw ${value}`);
      }
    });
    expect(listLookupResults(fixture).slice(1), formatTrace(fixture)).toEqual(['hit', 'hit']);
    expect(readTestLog(fixture)).toEqual(['1', '2', '42']);
  });

  test('commits only jobs that are looked up and that no external edit has made stale', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      await warmUpPredictor(agent);
      await agent.write('value.js', '2\n');
      await waitUntilReady(fixture);
      writeFileSync(join(fixture.project, 'value.js'), '3\n');
      expect((await agent.shell('npm test')).output).toContain('test saw 3');
      await agent.write('value.js', '4\n');
      await waitUntilReady(fixture);
    });
    expect(readFiles(fixture.project)).toEqual({ ...projectFiles, 'value.js': '4\n', 'test.log': '1\n3\n' });
  });

  test('never runs a command that a rule denies', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    await runSpeculativeSession(context, setup, fixture, {}, warmUpPredictor);
    const entryCount = readTrace(fixture).length;
    await runSpeculativeSession(context, setup, fixture, { deny: { commands: ['npm test'] } }, async (agent) => {
      await agent.shell('ls');
      await agent.write('value.js', '2\n');
      const hasDenial = () =>
        readTrace(fixture).some(
          (entry) => 'reason' in entry && entry.reason === 'not-permitted' && entry.type === 'discard',
        );
      await waitUntil(fixture, hasDenial);
      expect((await agent.shell('npm test')).failed).toBe(true);
    });
    const entries = readTrace(fixture).slice(entryCount);
    const testJobIds = entries.flatMap((entry) =>
      entry.type === 'launch' && JSON.stringify(entry.work).includes('npm test') ? entry.job : [],
    );
    expect(entries.filter((entry) => entry.type === 'ready' && testJobIds.includes(entry.job))).toEqual([]);
    expect(readTestLog(fixture)).toEqual(['1']);
  });

  test('runs the real command if the host is killed during a lookup', async (context) => {
    const fixture = await createSessionFixture(context, setup, barrierFiles);
    await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      await warmUpPredictor(agent);
      await startBlockedJob(fixture, agent, '2');
      const result = agent.shell('npm test');
      // On a busy machine the join may time out before this test observes it.
      await waitUntil(fixture, () => isLookupPending(fixture) || readTestLog(fixture).length > 1);
      process.kill(findHostPid(fixture), 'SIGKILL');
      await waitUntil(fixture, () => readTestLog(fixture).length > 1);
      setBarrier(fixture, 'open');
      expect((await result).output).toContain('test saw 2');
    });
    expect(readTestLog(fixture)).toEqual(['1', '2']);
  });

  test('serves lint, type-check and test as three calls', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const lines = ['npm run lint', 'npm run typecheck', 'npm test'];
    await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      for (const value of [1, 42]) {
        await agent.write('value.js', `${value}\n`);
        if (value > 1) await waitUntilReady(fixture, 3);
        for (const line of lines) expect((await agent.shell(line)).output).toContain(`saw ${value}`);
      }
    });
    expect(listLookupResults(fixture).slice(3), formatTrace(fixture)).toEqual(['hit', 'hit', 'hit']);
    expect(readFiles(fixture.project)).toMatchObject({
      'lint.log': '1\n42\n',
      'typecheck.log': '1\n42\n',
      'test.log': '1\n42\n',
    });
  });

  test('serves the checks of one line in a package of another worktree', async (context) => {
    const files = Object.entries(projectFiles).map(([name, text]) => [`my pkg/${name}`, text]);
    const fixture = await createSessionFixture(context, setup, Object.fromEntries(files));
    requireProgram(context, 'git');
    const gitScript =
      'git add . && git -c user.name=a -c user.email=a@example.com commit -qm a && git worktree add -q trees/b';
    await execa(gitScript, { shell: true, cwd: fixture.project, env: fixture.env });
    const dir = join(fixture.project, 'trees/b/my pkg');
    await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      for (const value of ['1', '42']) {
        await agent.write(join(dir, 'value.js'), `${value}\n`);
        if (value === '42') await waitUntilReady(fixture, 2);
        await agent.shell(`cd '${dir}' && npm run lint; FOO=1 timeout 60 npm test 2>&1 | tail`);
      }
    });
    expect(listLookupResults(fixture).slice(2), formatTrace(fixture)).toEqual(['hit', 'hit']);
    expect(readFiles(dir)).toMatchObject({ 'lint.log': '1\n42\n', 'test.log': '1\n42\n' });
  });

  test('notifies the user once, with the client version, if shells are not intercepted', async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const session = await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      await agent.shell('ls');
      // From here on shells ignore the host, as under a client that no longer sources the startup file.
      for (const path of globSync(join(fixture.state, 'sessions/*/start.sh'))) writeFileSync(path, '');
      for (const value of [1, 2, 3, 4]) {
        await agent.write('value.js', `${value}\n`);
        expect((await agent.shell('npm test 2>&1 | tail -20')).output).toContain(`test saw ${value}`);
      }
    });
    const { stdout } = await execa(setup.harness.binary as string, ['--version'], {
      env: fixture.env,
      extendEnv: false,
    });
    const notifications = `${session.stdout}${session.stderr}`.match(/checks are not being intercepted in .*/g);
    expect(notifications, session.stdout + session.stderr).toEqual([
      expect.stringContaining(stdout.match(/\d+\.\d+\.\d+/)?.[0] as string),
    ]);
    expect(listLookupResults(fixture)).toEqual(Array(4).fill("not-intercepted: no handshake from the call's shell"));
  });

  test("serves a subagent's check", async (context) => {
    const fixture = await createSessionFixture(context, setup);
    const script = async (subagent: Agent) => {
      await warmUpPredictor(subagent);
      await subagent.write('value.js', '42\n');
      await waitUntilReady(fixture);
      await subagent.shell('npm test');
    };
    const session = await runSpeculativeSession(context, setup, fixture, {}, async (agent) => {
      expect((await agent.call({ kind: 'subagent', script })).failed).toBe(false);
    });
    expect(parseReport(session).checks.hits).toBe(1);
    expect(readTestLog(fixture)).toEqual(['1', '42']);
  });

  test('without namespaces, serves only allowed checks whose inputs are unchanged', async (context) => {
    const fixture = await createSessionFixture(context, setup, readOnlyCheckFiles);
    const options = createNoNamespaceOptions(setup);
    const firstSession = await runSpeculativeSession(context, setup, fixture, options, async (agent) => {
      await warmUpPredictor(agent);
      await warmUpPredictor(agent);
    });
    expect(firstSession.stderr).toContain('speculate allow');
    expect(parseReport(firstSession).checks.launched).toBe(0);

    expect((await runSpeculate(fixture, ['allow', 'npm test'])).exitCode).toBe(0);
    const secondSession = await runSpeculativeSession(context, setup, fixture, options, async (agent) => {
      await warmUpPredictor(agent);
      await agent.write('value.js', '2\n');
      await waitUntilReady(fixture);
      expect((await agent.shell('npm test')).output).toContain('test saw 2');
      await agent.write('value.js', '3\n');
      await waitUntilReady(fixture);
      writeFileSync(join(fixture.project, 'value.js'), '4\n');
      expect((await agent.shell('npm test')).output).toContain('test saw 4');
    });
    expect(parseReport(secondSession).checks.hits).toBeGreaterThan(0);
    expect(readTrace(fixture).flatMap((entry) => ('way' in entry ? entry.way : []))).not.toContain('tracked');
  });
});
