import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { createCodexHarness } from '../../harness/codex.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { requireProgram } from '../../harness/requirements.ts';
import { prepareSession, runSession } from '../../harness/session.ts';
import { openTerminal } from '../../harness/terminal.ts';
import { readTrace, waitUntil } from '../../harness/trace.ts';
import { isLookupPending, listFixtureProcesses } from '../sessions/processes.ts';
import { checkCommand, createCheckFixture, editAndRunCheck, warmUpPredictor } from './harness.ts';

describe.concurrent("Codex's terminal interface", () => {
  test.for(['Ctrl-C', '/exit'])(
    'a resize, Esc during a join and %s leave no process or file',
    async (exitInput, context) => {
      requireProgram(context, 'tmux');
      // After the edit, the check runs longer than the test.
      const fixture = await createCheckFixture(context, 'sleep $$(cat value.dat); touch ended-$$(cat value.dat)', {
        'value.dat': '3',
      });
      const launch = await prepareSession(
        context,
        createCodexHarness(),
        fixture,
        { run: [], interactive: true },
        async (agent) => {
          await warmUpPredictor(agent);
          await agent.write('value.dat', '600\n');
          await waitUntil(fixture, () => listFixtureProcesses(fixture).some(({ command }) => command === 'sleep 600 '));
          await agent.shell(checkCommand);
        },
      );
      const terminal = openTerminal(context, fixture, launch);
      await terminal.waitFor(/Added value.dat.*Running make test/s);
      await waitUntil(fixture, () => isLookupPending(fixture));
      terminal.resize(70, 30);
      terminal.sendKeys('Escape');
      await terminal.waitFor(/Conversation interrupted.*\n─{70}\n/s);
      context.expect(terminal.screen()).not.toMatch(/hook/i);

      if (exitInput === 'Ctrl-C') terminal.sendKeys('C-c');
      else {
        terminal.type(exitInput);
        await terminal.waitFor(/exit Codex/);
        terminal.sendKeys('Enter');
      }
      context.expect(await terminal.waitForExit()).toBe(0);
      await context.expect
        .poll(() => listFixtureProcesses(fixture).filter(({ command }) => !/^(sh|tmux) /.test(command)))
        .toEqual([]);
      const listFiles = (dir: string) => readdirSync(dir, { recursive: true, encoding: 'utf8' });
      context
        .expect(['sessions', 'slots', 'shadow'].flatMap((name) => listFiles(join(fixture.state, name))))
        .toEqual([]);
      context.expect(readFileSync(launch.reportFile, 'utf8')).toContain('"hits": 0');
      context.expect(listFiles(fixture.project)).not.toContain('ended-600');
    },
  );

  test('a session that is resumed in another project is served there', async (context) => {
    requireProgram(context, 'tmux');
    const fixture = await createCheckFixture(context);
    const otherProject = createTempDirectory(context);
    const projects = { [otherProject]: { trust_level: 'trusted' } };
    const harness = createCodexHarness({ config: { projects, tui: { resume_cwd: 'session' } } });
    const { stderr } = await runSession(context, harness, fixture, {}, async () => {});
    const clientArgs = ['resume', stderr.match(/session id: (\S+)/)?.[1] ?? ''];
    const launch = await prepareSession(
      context,
      harness,
      fixture,
      { run: [], interactive: true, clientArgs },
      async (agent) => {
        await warmUpPredictor(agent);
        await editAndRunCheck(fixture, agent, 1);
      },
    );
    const terminal = openTerminal(context, { ...fixture, project: otherProject }, launch);
    await terminal.waitFor(/Worked for.*Worked for/s);
    context.expect(launch.conversation.outcome).toEqual({});
    context.expect(readTrace(fixture)).toContainEqual(context.expect.objectContaining({ type: 'hit' }));
    terminal.sendKeys('C-c');
    await terminal.waitForExit();
    context.expect(readFileSync(launch.reportFile, 'utf8')).toContain('"hits": 1');
  });
});
