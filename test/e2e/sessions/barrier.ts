// A barrier blocks each check before it exits, so that a test can act while the agent waits for the check.
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Agent } from '../../harness/agent.ts';
import type { Fixture } from '../../harness/fixture.ts';
import { waitUntil } from '../../harness/trace.ts';
import { projectFiles } from './harness.ts';

const waitSource = `while (readFileSync('../barrier', 'utf8')) await new Promise((resolve) => setTimeout(resolve, 50));\n`;

export const barrierFiles = { 'verify.js': projectFiles['verify.js'] + waitSource, '../barrier': '' };

export function setBarrier({ root }: Fixture, state: 'open' | 'closed'): void {
  writeFileSync(join(root, 'barrier'), state === 'closed' ? state : '');
}

/** Edits, and waits until the job reaches the closed barrier, by which time the engine will join the job. */
export async function startBlockedJob(fixture: Fixture, agent: Agent, value: string): Promise<void> {
  setBarrier(fixture, 'closed');
  await agent.write('value.js', `${value}\n`);
  await waitUntil(fixture, () => spawnSync('grep', ['-rqx', '--include=test.log', value, fixture.state]).status === 0);
}
