import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { formatMs } from '../util/format.ts';
import type { DemoAgent } from './agent.ts';

/** One task of the scripted agent. */
export interface DemoScenario {
  title: string;
  description: string;
  /** The name of the call that can be served from a job. */
  measuredCall: string;
  /** The approximate duration without speculation, which keeps the scale of the live chart constant. */
  expectedMs: number;
  run(agent: DemoAgent): Promise<void>;
}

export const trackerLatencyMs = 300;
const suiteDurationMs = 1500;
const issueLabels = ['cart', 'checkout', 'coupons', 'invoices', 'refunds', 'search', 'shipping'];

const suiteSource = `const { total } = require('./cart.js');
const cases = [
  ['counts quantities', total([{ price: 5, count: 2 }]), 10],
  ['takes off a discount', total([{ price: 5, count: 2 }], 3), 7],
  ['is never negative', total([{ price: 5, count: 1 }], 9), 0],
  ['takes an empty cart', total([]), 0],
];
// Simulates a slow suite.
setTimeout(() => {
  for (const [name, actual, expected] of cases) console.log(actual === expected ? 'pass' : 'FAIL', name);
  process.exitCode = cases.every(([, actual, expected]) => actual === expected) ? 0 : 1;
}, ${suiteDurationMs});
`;

/** Returns the file that the agent edits. `total` is an expression in `sum` and `discount`. */
function formatCartSource(total: string): string {
  return `exports.total = (items, discount = 0) => {
  const sum = items.reduce((sum, { price, count }) => sum + price * count, 0);
  return ${total};
};
`;
}

export function createProject(dir: string): void {
  const manifest = { name: 'shop', version: '1.0.0', scripts: { test: 'node cart.test.js' } };
  mkdirSync(dir, { recursive: true });
  writeFileSync(join(dir, 'package.json'), JSON.stringify(manifest));
  writeFileSync(join(dir, 'cart.js'), formatCartSource('items.length'));
  writeFileSync(join(dir, 'cart.test.js'), suiteSource);
}

export function readProjectFiles(dir: string): string[][] {
  return readdirSync(dir).map((name) => [name, readFileSync(join(dir, name), 'utf8')]);
}

export const readScenario: DemoScenario = {
  title: 'MCP reads',
  description: `The agent lists issues and opens the first, always a new one. Latency: ${formatMs(trackerLatencyMs)}.`,
  measuredCall: 'get_issue',
  expectedMs: 9200,
  async run(agent) {
    agent.receivePrompt('Triage the open issues.');
    for (const label of issueLabels) {
      await agent.think(250);
      const { issues } = JSON.parse(await agent.callTracker('list_issues', { label }));
      await agent.think(400);
      await agent.callTracker('get_issue', { id: issues[0].id });
    }
  },
};

/** The edits before each test run, with the agent's think time after each edit. */
const editRounds: [total: string, thinkMs: number][][] = [
  [['sum', 600]],
  [['sum - discount', 2300]],
  [
    ['Math.min(0, sum - discount)', 800],
    ['Math.abs(sum - discount)', 2300],
  ],
  [['Math.max(0, sum - discount)', 1300]],
];

export const checkScenario: DemoScenario = {
  title: 'Checks',
  description: `The agent edits and runs the tests until they pass. The suite takes ${formatMs(suiteDurationMs)}.`,
  measuredCall: 'npm test',
  expectedMs: 16_000,
  async run(agent) {
    agent.receivePrompt('Fix the total of the cart.');
    for (const edits of editRounds) {
      await agent.think(300);
      for (const [total, thinkMs] of edits) {
        await agent.editFile('cart.js', formatCartSource(total));
        await agent.think(thinkMs);
      }
      await agent.runShell('npm test', 'npm test 2>&1 | tail -20');
    }
  },
};
