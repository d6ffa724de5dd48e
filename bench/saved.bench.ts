// Each real client runs one script without and with Speculate concurrently: edit and test rounds (hits and joins) and
// parallel MCP reads. The scripted model times every wait, and the difference is compared with `savedMs` of `stats`.
import { setTimeout as think } from 'node:timers/promises';
import type { Script } from '../test/harness/agent.ts';
import { createClaudeHarness } from '../test/harness/claude.ts';
import { runSpeculate } from '../test/harness/cli.ts';
import { createCodexHarness } from '../test/harness/codex.ts';
import type { Scope } from '../test/harness/files.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { createMockServer } from '../test/harness/mcp-server.ts';
import { type ClientHarness, runSession } from '../test/harness/session.ts';
import type { Metric } from './measure.ts';

const project = {
  'package.json': '{"scripts":{"test":"node suite.js"}}',
  'suite.js': "setTimeout(() => console.log(require('./cart.js')), 2000);",
  'cart.js': '',
};

const script: Script = async (agent) => {
  for (const [round, thinkMs] of [0, 2800, 1200, 2800, 1800, 2800].entries()) {
    await agent.write('cart.js', `module.exports = ${round};\n`);
    await think(thinkMs);
    await agent.shell('npm test 2>&1 | tail -20');
  }
  for (let round = 0; round < 8; round++) {
    const { output } = await agent.mcp('tracker', 'list_items', { query: `label ${round}` });
    await think(500);
    const ids = [...new Set(output.match(/item-\d+/g))];
    await agent.callInParallel(
      ...ids.map((id) => ({ kind: 'mcp', server: 'tracker', tool: 'get_item', args: { id } }) as const),
    );
  }
};

export default async function* (scope: Scope): AsyncIterable<Metric> {
  for (const harness of [createClaudeHarness(), createCodexHarness()]) {
    const [plain, speculative] = await Promise.all([runScript(scope, harness), runScript(scope, harness, [])]);
    const measured = plain.waitedMs - speculative.waitedMs;
    const { savedMs } = JSON.parse((await runSpeculate(speculative.fixture, ['stats', '--json'])).stdout);
    yield { name: `${harness.client}: measured difference in wait`, value: measured / 1000, unit: 's' };
    yield { name: `${harness.client}: savedMs`, value: savedMs / 1000, unit: 's' };
    yield {
      name: `${harness.client}: error of savedMs`,
      value: Math.abs(savedMs / measured - 1) * 100,
      unit: '%',
      target: 10,
    };
  }
}

async function runScript(scope: Scope, harness: ClientHarness, run?: string[]) {
  const fixture = createFixture(scope, project);
  const [command, ...args] = createMockServer(scope, { latencyMs: 300 }).command;
  const { agent } = await runSession(scope, harness, fixture, { run, servers: { tracker: { command, args } } }, script);
  return { fixture, waitedMs: agent.waitsMs.reduce((sum, ms) => sum + ms, 0) };
}
