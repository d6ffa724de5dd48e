import { describe, expect, type TestContext, test } from 'vitest';
import { createClaudeHarness } from '../../harness/claude.ts';
import { createCodexHarness } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import type { Fixture } from '../../harness/fixture.ts';
import type { ClientHarness } from '../../harness/session.ts';
import { formatTrace } from '../../harness/trace.ts';
import { readTestLog } from '../sessions/harness.ts';
import {
  connectToServe,
  createCaller,
  createClientFixture,
  createServeFixture,
  editAndWaitForJob,
  editAndWaitForJoinableJob,
  getVerifyResult,
  runAppServerSession,
  runClientSession,
  type VerifyCaller,
} from './harness.ts';

type ScenarioRunner = (
  context: TestContext,
  script: (caller: VerifyCaller, fixture: Fixture) => Promise<void>,
) => Promise<unknown>;

const createClientRunner =
  (harness: ClientHarness): ScenarioRunner =>
  async (context, script) => {
    const fixture = await createClientFixture(context, harness);
    return runClientSession(context, harness, fixture, {}, (caller) => script(caller, fixture));
  };

const scenarioRunners: Record<string, ScenarioRunner> = {
  'run claude': createClientRunner(createClaudeHarness()),
  'run codex': createClientRunner(createCodexHarness()),
  async 'app-server'(context, script) {
    const harness = createCodexHarness();
    const fixture = await createClientFixture(context, harness);
    return runAppServerSession(context, harness, fixture, {}, (agent) =>
      script(createCaller(agent, 'dynamic'), fixture),
    );
  },
  async serve(context, script) {
    const fixture = await createServeFixture(context, { pin: { test: 'npm test' } });
    return script((await connectToServe(context, fixture)).caller, fixture);
  },
};

describe.for(Object.entries(scenarioRunners))('%s', ([, runScenario]) => {
  test('returns a current result from an on-demand run, a hit and a join', (context) =>
    runScenario(context, async (caller, fixture) => {
      expect(await caller.verify('lint')).toContain('This project has no lint command');

      await caller.write('value.js', '1\n');
      const first = await getVerifyResult(caller);
      expect(first).toMatchObject({ command: 'npm test', exitCode: 3, source: 'run' });
      expect(first.output).toMatch(/^\s*> test\n> node verify.js\s+saw 1\nexpected 42\s*$/);

      await editAndWaitForJob(fixture, caller, '42', 'ready');
      const hit = await getVerifyResult(caller);
      expect(hit, formatTrace(fixture)).toMatchObject({ exitCode: 0, source: 'hit' });
      expect(hit.output).toContain('saw 42');
      expect(hit.durationMs).toBeGreaterThan(300);

      // No client reports the second edit, and the call arrives before the watcher's event.
      await editAndWaitForJob(fixture, caller, '5', 'ready');
      writeFiles(fixture.project, { 'value.js': '6\n' });
      expect((await getVerifyResult(caller)).output).toContain('saw 6');

      const slowValue = await editAndWaitForJoinableJob(fixture, caller);
      const join = await getVerifyResult(caller);
      expect(join, formatTrace(fixture)).toMatchObject({ exitCode: 3, source: 'join' });
      expect(join.output).toContain(`saw ${slowValue}`);

      expect(readTestLog(fixture)).toEqual(['1', '42', '6', slowValue]);
    }));
});
