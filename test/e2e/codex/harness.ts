import { join } from 'node:path';
import type { TestContext } from 'vitest';
import type { Agent } from '../../harness/agent.ts';
import { codexBinary } from '../../harness/codex.ts';
import { createFixture, disableLowPriority, type Fixture } from '../../harness/fixture.ts';
import type { MockServer } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { waitUntilReady } from '../../harness/trace.ts';
import { requireOverlayRunner } from '../../runner/overlay/harness.ts';

export const checkCommand = 'make test';

/** Creates a project whose test prints `value.dat`, writes `out.txt`, and then runs `extraCommand`. */
export async function createCheckFixture(
  context: TestContext,
  extraCommand = 'true',
  files: Record<string, string> = {},
) {
  requireTool(context, 'codex', codexBinary);
  requireProgram(context, 'make');
  await requireOverlayRunner(context);
  const Makefile = `test:\n\t@cat value.dat; sleep 0.4; cp value.dat out.txt; ${extraCommand}\n`;
  const fixture = createFixture(context, { Makefile, 'value.dat': '0\n', ...files });
  disableLowPriority(fixture);
  return fixture;
}

/** Edits and runs `line` once, so that the predictor learns it. Returns the output. */
export async function warmUpPredictor(agent: Agent, line = checkCommand, dir = ''): Promise<string> {
  await agent.write(join(dir, 'notes.js'), '\n');
  return (await agent.shell(line, dir || undefined)).output;
}

/** Writes `value` to `value.dat`, and waits until the resulting job is ready. */
export async function editAndWaitForJob(fixture: Fixture, agent: Agent, value: number, dir = ''): Promise<void> {
  await agent.write(join(dir, 'value.dat'), `${value}\n`);
  await waitUntilReady(fixture);
}

/** Returns the output of `line` after the edit. */
export async function editAndRunCheck(
  fixture: Fixture,
  agent: Agent,
  value: number,
  line = checkCommand,
  dir = '',
): Promise<string> {
  await editAndWaitForJob(fixture, agent, value, dir);
  return (await agent.shell(line, dir || undefined)).output;
}

/** Reads a list and then an item, often enough for an untrained predictor to learn the pattern. */
export async function readListsAndDetails(agent: Agent, server: string): Promise<void> {
  for (let index = 0; index < 7; index++) {
    const { output } = await agent.mcp(server, 'list_items', { query: `q${index}` });
    await agent.mcp(server, 'get_item', { id: output.match(/item-\d+/)?.[0] });
  }
}

export function toServerEntry({ command: [command, ...args] }: MockServer): { command: string; args: string[] } {
  return { command, args };
}
