import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { formatLiveReport, runLive } from '../../../bench/sessions/live.ts';
import { writeFiles } from '../../harness/files.ts';
import { requireProgram } from '../../harness/requirements.ts';
import { prepareSession } from '../../harness/session.ts';
import { bashSetups, createSessionFixture, projectFiles } from '../sessions/harness.ts';

test.for(bashSetups)(
  'the live mode pairs runs in exports that cannot see the solution: $title',
  async (setup, context) => {
    for (const name of ['bwrap', 'git']) requireProgram(context, name);
    const fixture = await createSessionFixture(context, setup);
    const commit = 'git add . && git -c user.name=a -c user.email=a@example.com commit -qm';
    await execa(`${commit} task && echo 42 > value.js && ${commit} solution`, { shell: true, cwd: fixture.project });
    const task = { name: 'fix', repository: 'project', commit: 'HEAD~', prompt: 'go', verify: 'npm test' };
    writeFiles(fixture.root, {
      'tasks.json': JSON.stringify([{ ...task, allow: ['npm test', 'git log', 'sed', 'grep'] }]),
    });
    const outputs: string[] = [];

    const records = await runLive(context, {
      tasks: join(fixture.root, 'tasks.json'),
      clients: [setup.harness.client],
      seed: '1',
      async createEnvironment() {
        const { env } = await prepareSession(context, setup.harness, fixture, {}, async (agent) => {
          outputs.push((await agent.shell(`git log --format=%s; grep -r 42 ${fixture.project}/value.js`)).output);
          await agent.shell('npm test');
          await agent.shell(`sed -i s/${projectFiles['value.js'].trim()}/42/ value.js`);
          await agent.shell('npm test');
        });
        return env;
      },
    });

    expect(outputs).toEqual(Array(2).fill(expect.stringMatching(/^(?=.*^task$)(?=.*No such file)(?!.*solution)/ms)));
    expect(records.map(({ usesSpeculate }) => usesSpeculate).sort()).toEqual([false, true]);
    expect(records).toMatchObject(Array(2).fill({ solved: true, checks: 2 }));
    expect(formatLiveReport(records).replace(/ +/g, ' ')).toContain(
      `| ${setup.harness.client} | without | 1 of 1 | 2 | 0.0% | 0.0 s |`,
    );
  },
);
