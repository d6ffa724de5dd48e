import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { getLoginShell } from '../../../src/clients/codex/launch/shell-startup.ts';
import type { Script } from '../../harness/agent.ts';
import { codexHarnesses, createCodexHarness, createTrustedHooks } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { runSession } from '../../harness/session.ts';
import { listLookupResults, parseReport, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import { listFixtureProcesses } from '../sessions/processes.ts';
import { checkCommand, createCheckFixture, editAndRunCheck, editAndWaitForJob, warmUpPredictor } from './harness.ts';

const run: string[] = [];
/** Prints whether the check ran inside Codex's sandbox, which cannot write to the home directory. */
const printSandboxStatus = 'if touch "$$HOME/probe" 2>/dev/null; then echo unsandboxed; else echo sandboxed; fi';

function addRule(fixture: Fixture, pattern: string[], decision: string): void {
  const rule = `prefix_rule(pattern=${JSON.stringify(pattern)}, decision="${decision}")\n`;
  writeFiles(fixture.home, { '.codex/rules/user.rules': rule });
}

describe.concurrent("Codex's sandbox", () => {
  test('a job runs in the sandbox, and the placeholders are not committed', async (context) => {
    const fixture = await createCheckFixture(context, printSandboxStatus);
    const session = await runSession(context, createCodexHarness(), fixture, { run }, async (agent) => {
      await warmUpPredictor(agent);
      context.expect(await editAndRunCheck(fixture, agent, 1)).toBe('1\nsandboxed\n');
    });
    context.expect(parseReport(session).checks.hits).toBe(1);
    context
      .expect(readdirSync(fixture.project).sort())
      .toEqual(['.git', 'Makefile', 'notes.js', 'out.txt', 'value.dat']);
    context.expect(readFileSync(join(fixture.project, 'out.txt'), 'utf8')).toBe('1\n');
  });

  test('runs the first check of a later session, with the environment that its shell will have', async (context) => {
    const fixture = await createCheckFixture(
      context,
      `echo "$$FROM_RC $$SET [$$HIDDEN] $$PAGER"; ${printSandboxStatus}`,
    );
    writeFiles(fixture.home, { '.bashrc': 'export FROM_RC=rc SET=rc PAGER=less\n' });
    const harness = createCodexHarness({
      config: { shell_environment_policy: { exclude: ['HID*'], set: { SET: 'set' } } },
    });
    const options = { run, env: { HIDDEN: 'secret' } };
    // Codex takes the snapshot with the account's login shell.
    requireTool(context, 'an account whose shell is bash', getLoginShell().match(/\/bash$/)?.[0]);
    await runSession(context, harness, fixture, options, async (agent) => void (await warmUpPredictor(agent)));
    await runSession(context, harness, fixture, options, async (agent) => {
      // Only an edit to code makes a session's first check likely.
      await agent.write('notes.js', '// more\n');
      await waitUntilReady(fixture);
      context.expect((await agent.shell(checkCommand)).output).toBe('0\nrc set [] less\nsandboxed\n');
    });
    context.expect(listLookupResults(fixture).at(-1)).toBe('hit');
  });

  test('sandboxed lines and lines that an allow rule runs unsandboxed share no result', async (context) => {
    const fixture = await createCheckFixture(context, printSandboxStatus);
    addRule(fixture, ['make', 'test'], 'allow');
    const session = await runSession(context, createCodexHarness(), fixture, { run }, async (agent) => {
      await warmUpPredictor(agent);
      context.expect(await editAndRunCheck(fixture, agent, 1)).toBe('1\nunsandboxed\n');
      context.expect(await editAndRunCheck(fixture, agent, 2, `${checkCommand} 2>&1`)).toBe('2\nsandboxed\n');
      context.expect(await editAndRunCheck(fixture, agent, 3)).toBe('3\nunsandboxed\n');
    });
    context.expect(parseReport(session).checks).toMatchObject({ hits: 1, joins: 0 });
  });

  test('under full access, a job runs unsandboxed, also in an ephemeral session', async (context) => {
    const fixture = await createCheckFixture(context, printSandboxStatus);
    const clientArgs = ['--sandbox', 'danger-full-access', '--ephemeral'];
    const session = await runSession(context, createCodexHarness(), fixture, { run, clientArgs }, async (agent) => {
      await warmUpPredictor(agent);
      context.expect(await editAndRunCheck(fixture, agent, 1)).toBe('1\nunsandboxed\n');
    });
    context.expect(parseReport(session).checks.hits).toBe(1);
    context.expect(session.stderr).not.toMatch(/hook: \w+ Failed/);
  });

  test('no startup file is used where the sandbox could rewrite it', async (context) => {
    const fixture = await createCheckFixture(context);
    const clientArgs = ['--add-dir', fixture.state];
    const session = await runSession(context, createCodexHarness(), fixture, { run, clientArgs }, async (agent) => {
      context.expect((await agent.shell(`find ${fixture.state} -name bash_env`)).output).toBe('');
    });
    context.expect(session.stderr).toContain('no checks: the state directory is inside');
  });
});

describe.concurrent("Codex's rules", () => {
  test.for([
    { decision: 'prompt', line: `${checkCommand} 2>&1` },
    { decision: 'forbidden', line: `timeout 60 ${checkCommand}` },
  ])('a $decision rule prevents a job for `$line`, although Codex allows the line', async (rule, context) => {
    const fixture = await createCheckFixture(context);
    addRule(fixture, ['make', 'test'], rule.decision);
    await runSession(context, createCodexHarness(), fixture, { run }, async (agent) => {
      context.expect(await warmUpPredictor(agent, rule.line)).toBe('0\n');
      await agent.write('value.dat', '1\n');
      await waitUntil(fixture, () => readTrace(fixture).some(({ type }) => type === 'discard'));
    });
    const endEntries = readTrace(fixture).filter(({ type }) => type === 'discard' || type === 'ready');
    context.expect(endEntries).toMatchObject(endEntries.map(() => ({ reason: 'not-permitted' })));
  });

  test('a rule that is added after a job is ready prevents serving the job', async (context) => {
    const fixture = await createCheckFixture(context);
    const session = await runSession(context, createCodexHarness(), fixture, { run }, async (agent) => {
      await warmUpPredictor(agent);
      await editAndWaitForJob(fixture, agent, 1);
      addRule(fixture, ['make'], 'prompt');
      await agent.shell(checkCommand);
    });
    context.expect(parseReport(session).checks).toMatchObject({ hits: 0, joins: 0 });
  });

  test('a check that needs approval commits nothing when approval is denied', async (context) => {
    const fixture = await createCheckFixture(context);
    await runSession(context, createCodexHarness(), fixture, { run }, async (agent) => {
      await warmUpPredictor(agent);
      await editAndWaitForJob(fixture, agent, 1);
      const args = { cmd: checkCommand, sandbox_permissions: 'require_escalated', justification: 'to be sure' };
      context.expect((await agent.call({ kind: 'native', tool: 'exec_command', args })).failed).toBe(true);
    });
    context.expect(readTrace(fixture)).toContainEqual(context.expect.objectContaining({ reason: 'not-permitted' }));
    context.expect(readFileSync(join(fixture.project, 'out.txt'), 'utf8')).toBe('0\n');
  });
});

test("a check is served although its shell's script differs from the reported line", async (context) => {
  const fixture = await createCheckFixture(context);
  const updatedInput = { command: `${checkCommand}\n: suffix` };
  const hookSpecificOutput = { hookEventName: 'PreToolUse', permissionDecision: 'allow', updatedInput };
  writeFiles(fixture.home, { 'rewrite.json': JSON.stringify({ hookSpecificOutput }) });
  const command = `cat ${join(fixture.home, 'rewrite.json')}`;
  const hooks = { PreToolUse: [{ matcher: '^Bash$', hooks: [{ type: 'command', command }] }] };
  const harness = createCodexHarness({
    config: { hooks: { ...hooks, state: await createTrustedHooks(fixture, hooks) } },
  });
  const session = await runSession(context, harness, fixture, { run }, async (agent) => {
    await warmUpPredictor(agent);
    context.expect(await editAndRunCheck(fixture, agent, 1)).toBe('1\n');
  });
  context.expect(session.stderr).toContain(': suffix');
  context.expect(parseReport(session).checks.hits).toBe(1);
});

describe.concurrent('threads', () => {
  test("a subagent's check is served, and its failure is recorded", async (context) => {
    const fixture = await createCheckFixture(context, 'exit 3');
    const session = await runSession(context, createCodexHarness(), fixture, { run }, async (agent) => {
      const output = await warmUpPredictor(agent);
      const script: Script = async (subagent) => {
        context.expect(await editAndRunCheck(fixture, subagent, 1)).toBe(output.replace('0', '1'));
      };
      context.expect(await agent.call({ kind: 'subagent', script })).toEqual({ output: 'done', failed: false });
    });
    context.expect(parseReport(session).checks.hits).toBe(1);
    const calls = readTrace(fixture).filter((entry) => entry.type === 'call' && entry.kind === 'shell');
    context.expect(calls).toMatchObject([{ failed: true }, { failed: true }]);
  });

  test.for(codexHarnesses)('a command that yields keeps its join, for $title', async (harness, context) => {
    const fixture = await createCheckFixture(context, 'sleep 2; echo late');
    const session = await runSession(context, harness, fixture, { run }, async (agent) => {
      await warmUpPredictor(agent);
      await agent.write('value.dat', '1\n');
      await waitUntil(fixture, () => listFixtureProcesses(fixture).some(({ command }) => command === 'sleep 2 '));
      const args = { cmd: checkCommand, yield_time_ms: 250 };
      context.expect((await agent.call({ kind: 'native', tool: 'exec_command', args })).output).toBe('1\nlate\n');
    });
    const { hits, joins } = parseReport(session).checks;
    context.expect(hits + joins).toBe(1);
  });
});

describe.concurrent.for(['bash', 'zsh'] as const)('%s', (shell) => {
  test("commands see the user's variables and startup files, in any directory", async (context) => {
    requireProgram(context, shell);
    const fixture = await createCheckFixture(context, 'true', { 'sub/value.dat': '0\n' });
    const formatMarker = (name: string) => `export SEEN="$SEEN ${name}"\n`;
    writeFiles(fixture.project, { 'sub/Makefile': 'test:\n\t@sleep 0.5; cat value.dat\n' });
    writeFiles(fixture.home, {
      "it's env": formatMarker('bash_env'),
      'z/.zshenv': `${formatMarker('zshenv')}ZDOTDIR=$HOME/moved\n`,
      'moved/.zprofile': `${formatMarker('zprofile')}export PATH='${fixture.env.PATH}'\n`,
      'moved/.zlogin': formatMarker('zlogin'),
    });
    const env = { BASH_ENV: "$HOME/it's env", ZDOTDIR: join(fixture.home, 'z'), SHLVL: '1' };
    const printEnvironment =
      'env | grep -v -e _ID= -e ^_= | sed s/codex-arg0......// | sort; set | grep -c "^__speculat[e]"';
    const inspectEnvironment: Script = async (agent) => {
      await agent.shell(printEnvironment, 'sub');
      await agent.call({ kind: 'native', tool: 'exec_command', args: { cmd: printEnvironment, login: false } });
      await agent.shell(printEnvironment);
    };
    const baseline = await runSession(context, createCodexHarness(), fixture, { shell, env }, inspectEnvironment);
    const session = await runSession(context, createCodexHarness(), fixture, { shell, env, run }, async (agent) => {
      await warmUpPredictor(agent, checkCommand, 'sub');
      context.expect(await editAndRunCheck(fixture, agent, 1, checkCommand, 'sub')).toBe('1\n');
      await inspectEnvironment(agent);
    });
    context
      .expect(baseline.agent.results[0]?.output)
      .toContain(shell === 'zsh' ? 'zshenv zprofile zlogin' : 'bash_env');
    context.expect(session.agent.results.slice(-3)).toEqual(baseline.agent.results);
    context.expect(parseReport(session).checks.hits).toBe(1);
    context.expect(existsSync(join(fixture.project, 'out.txt'))).toBe(false);
  });
});
