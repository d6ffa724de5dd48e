// Each proxy, with default settings, sits between a bare client and an instant mock whose results are JSON in text.
// Arms alternate call by call. "Added" is an arm's median minus that of a direct call to the same server.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { maxMessageBytes } from '../src/mcp/jsonrpc/message.ts';
import type { Scope } from '../test/harness/files.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { createWrapCommand } from '../test/harness/mcp-client.ts';
import { type Benchmark, computeMedian, type Metric, measureMs, sampleInterleaved } from './measure.ts';
import { createStdioLink, type Link, spawnProcess } from './wrap/links.ts';
import { createRoutes, createStdioMockCommand, type Route, type Start } from './wrap/routes.ts';

const fill = '{"id":"item-4711","title":"Fix the \\"quoted\\" naïve case","labels":["bug","ui"],"comments":12},\n';

function mapValues<A, B>(arms: Record<string, A>, change: (arm: A) => B): Record<string, B> {
  return Object.fromEntries(Object.entries(arms).map(([name, arm]) => [name, change(arm)]));
}

function readRssMegabytes({ child }: Link): number {
  return Number(execFileSync('ps', ['-o', 'rss=', '-p', String(child?.pid)])) / 1024;
}

async function timeBlobCall(link: Link, bytes: number): Promise<number> {
  // Work that the previous arm does after its response must not count against this arm.
  await sleep(5);
  const { ms, reply } = await link.call('get_blob', { bytes, fill });
  assert.equal(reply.result.content[0].text.length, bytes);
  return ms;
}

async function initializeLink(link: Link): Promise<Link> {
  await link.initialize();
  await link.list();
  return link;
}

/** The target of `wrap` is half of the time that the best peer adds. */
function* reportAddedTime(
  label: string,
  samples: Record<string, number[]>,
  targetWithoutPeers?: number,
): Generator<Metric> {
  const { direct = 0, wrap = 0, ...peers } = mapValues(samples, computeMedian);
  const others = Object.entries(peers).map(([name, ms]) => ({
    name: `${label}: ${name}`,
    value: ms - direct,
    unit: 'ms',
  }));
  const target = others.length > 0 ? Math.min(...others.map(({ value }) => value)) / 2 : targetWithoutPeers;
  yield { name: `${label}: wrap`, value: wrap - direct, unit: 'ms', target };
  yield* others;
}

/** From the launch until the client has the list of tools. */
async function timeStartup(start: Start): Promise<number> {
  const cleanups: (() => unknown)[] = [];
  const ms = await measureMs(async () =>
    initializeLink(await start({ onTestFinished: (cleanUp) => cleanups.unshift(cleanUp) })),
  );
  for (const cleanUp of cleanups) await cleanUp();
  return ms;
}

async function* compareProxies(scope: Scope, name: string, route: Route): AsyncGenerator<Metric> {
  if (!name.includes('event')) {
    yield* reportAddedTime(
      `${name}, start-up added`,
      await sampleInterleaved(
        5,
        mapValues(route, (start) => () => timeStartup(start)),
      ),
    );
  }
  const links: Record<string, Link> = {};
  for (const [arm, start] of Object.entries(route)) links[arm] = await initializeLink(await start(scope));
  const sampleCalls = (count: number, bytes: number) =>
    sampleInterleaved(
      count,
      mapValues(links, (link) => () => timeBlobCall(link, bytes)),
    );
  await sampleCalls(1, 1000);
  await sleep(500);
  for (const [arm, link] of Object.entries(links).filter(([arm]) => arm !== 'direct')) {
    yield {
      name: `${name}, idle memory: ${arm}`,
      value: readRssMegabytes(link),
      unit: 'MB',
      target: arm === 'wrap' ? 60 : undefined,
    };
  }
  await sampleCalls(150, 1000);
  yield* reportAddedTime(`${name}, added at 1 KB`, await sampleCalls(400, 1000), 0.5);
  await sampleCalls(5, 1e6);
  yield* reportAddedTime(`${name}, added at 1 MB`, await sampleCalls(40, 1e6));
}

async function* measureHits(scope: Scope): AsyncGenerator<Metric> {
  const config = { reads: { callsPerMinute: 6000 } };
  const { command, fixture } = createWrapCommand(
    scope,
    ['--', ...createStdioMockCommand(scope, { latencyMs: 60, itemCount: 1 })],
    {
      config,
    },
  );
  const link = await initializeLink(createStdioLink(spawnProcess(scope, command, fixture)));
  await sleep(500);
  yield {
    name: 'stdio to stdio with a config file, idle memory: wrap',
    value: readRssMegabytes(link),
    unit: 'MB',
    target: 60,
  };
  const samples: number[] = [];
  for (let round = 0; round < 35; round++) {
    const { reply } = await link.call('list_items', { query: 'open' });
    await sleep(80);
    samples.push((await link.call('get_item', JSON.parse(reply.result.content[0].text).items[0])).ms);
  }
  yield { name: 'a hit, whole round trip', value: computeMedian(samples.slice(5)), unit: 'ms', target: 2 };
}

async function* measureEndurance(link: Link): AsyncGenerator<Metric> {
  const rss: number[] = [];
  for (let call = 1; call <= 100_000; call++) {
    await link.call('get_item', { id: `item-${call}` });
    if (call % 2000 === 0) rss.push(readRssMegabytes(link));
  }
  const [early, late] = [computeMedian(rss.slice(10, 20)), computeMedian(rss.slice(-10))];
  yield { name: 'memory over calls 20,000 to 40,000', value: early, unit: 'MB' };
  yield { name: 'memory over calls 80,000 to 100,000', value: late, unit: 'MB', target: early * 1.1 };
  yield { name: 'a reply of 100 MB, whole round trip', value: await timeBlobCall(link, 1e8), unit: 'ms' };
  const { ms, reply } = await link.call('get_blob', { bytes: maxMessageBytes });
  assert.match(reply.error.message, /limit of 256 MiB/);
  await timeBlobCall(link, 1000);
  yield { name: 'a reply past the limit, until its error', value: ms, unit: 'ms' };
}

export default (async function* (scope) {
  const routesByName = await createRoutes(scope, createFixture(scope));
  for (const [name, route] of Object.entries(routesByName)) yield* compareProxies(scope, name, route);
  yield* measureHits(scope);
  yield* measureEndurance(await initializeLink(await (routesByName['stdio to stdio'] as Route).wrap(scope)));
} satisfies Benchmark);
