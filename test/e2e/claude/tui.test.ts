import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { requireProgram } from '../../harness/requirements.ts';
import { prepareSession } from '../../harness/session.ts';
import { openTerminal } from '../../harness/terminal.ts';
import { listLookupResults, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import { barrierFiles, startBlockedJob } from '../sessions/barrier.ts';
import { createSessionFixture, readTestLog, warmUpPredictor } from '../sessions/harness.ts';
import { isLookupPending, listFixtureProcesses } from '../sessions/processes.ts';
import { createClaudeSetup, killFixtureProcesses } from './harness.ts';

const claude = createClaudeSetup();

test('the terminal interface survives a resize, /clear and Esc during a join, and leaves no process or session file', async (context) => {
  requireProgram(context, 'tmux');
  const fixture = await createSessionFixture(context, claude, barrierFiles);
  const launch = await prepareSession(
    context,
    claude.harness,
    fixture,
    { run: [], interactive: true },
    async (agent) => {
      await warmUpPredictor(agent);
      await agent.callInParallel(); // Ends the turn. The next prompt resumes the script.
      await warmUpPredictor(agent);
      await agent.write('value.js', '2\n');
      await waitUntilReady(fixture);
      await agent.shell('npm test');
      await startBlockedJob(fixture, agent, '3');
      await agent.shell('npm test');
    },
  );
  const terminal = openTerminal(context, fixture, launch);
  const submitPrompt = async (text: string) => {
    terminal.type(text);
    await terminal.waitFor(new RegExp(`❯\\s${text}`));
    terminal.sendKeys('Enter');
  };

  await terminal.waitFor(/● done/);
  terminal.resize(90, 30);
  await submitPrompt('/clear');
  await expect.poll(terminal.screen).not.toMatch(/● done/);
  await submitPrompt('again');
  await waitUntil(fixture, () => readTestLog(fixture).length > 2 && isLookupPending(fixture));
  expect(listLookupResults(fixture).at(-1)).toBe('hit');
  terminal.sendKeys('Escape');
  await terminal.waitFor(/Interrupted/);
  await waitUntil(fixture, () => listLookupResults(fixture).at(-1) === 'interrupted');
  expect(readTestLog(fixture)).toEqual(['1', '1', '2']);
  expect(terminal.screen()).not.toMatch(/speculate.*(hook|error|skipped)/i);

  // The second Ctrl-C must follow the first within a timeout, which a loaded machine may exceed.
  const interruptTimer = setInterval(() => terminal.sendKeys('C-c'), 300);
  expect([0, 130]).toContain(await terminal.waitForExit().finally(() => clearInterval(interruptTimer)));
  await expect.poll(() => listFixtureProcesses(fixture)).toEqual([]);
  const listStateEntries = () =>
    ['sessions', 'slots', 'shadow'].flatMap((name) => readdirSync(join(fixture.state, name)));
  await expect.poll(listStateEntries).toEqual([]);
});

test('serves a check after /background has ended the launcher', async (context) => {
  requireProgram(context, 'tmux');
  const claude = createClaudeSetup({ settings: { worktree: { bgIsolation: 'none' } } });
  const fixture = await createSessionFixture(context, claude);
  context.onTestFinished(() => killFixtureProcesses(fixture));
  const launch = await prepareSession(
    context,
    claude.harness,
    fixture,
    { run: [], interactive: true },
    async (agent) => {
      await warmUpPredictor(agent);
      await agent.callInParallel(); // Ends the turn. The prompt of `/background` starts the next turn.
      await warmUpPredictor(agent);
      await agent.write('value.js', '2\n');
      await waitUntilReady(fixture);
      await agent.shell('npm test');
    },
  );
  const terminal = openTerminal(context, fixture, launch);
  await terminal.waitFor(/● done/);
  terminal.type('/background again');
  await terminal.waitFor(/❯\s\/background again/);
  terminal.sendKeys('Enter');
  await terminal.waitForExit();
  await waitUntil(fixture, () => launch.conversation.outcome);
  expect(listLookupResults(fixture).at(-1)).toBe('hit');
  expect(readdirSync(join(fixture.state, 'launches'))).toHaveLength(1);
});
