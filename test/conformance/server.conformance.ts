import { describe, type TestContext, test } from 'vitest';
import { createFixture } from '../harness/fixture.ts';
import { createWrapCommand, startHttpWrap, startListener } from '../harness/mcp-client.ts';
import { bundleSource } from '../harness/mcp-server.ts';
import { expectedFailures } from './expected-failures.ts';
import { listFailures, runSuite } from './suite.ts';

/** The number of scenarios in each revision, including unscored ones. */
const scenarioCounts = { '2025-11-25': 33, '2026-07-28': 50 };

function createFixtureCommand(context: TestContext, transport: 'stdio' | 'http'): string[] {
  return [process.execPath, bundleSource(context, 'test/conformance/fixture.ts'), transport];
}

async function startFixtureServer(context: TestContext): Promise<string> {
  return (await startListener(context, createFixtureCommand(context, 'http'), createFixture(context))).url;
}

/** The suite supports only HTTP, so every proxied route starts with `--listen`. */
const routes: Record<string, (context: TestContext) => Promise<string>> = {
  direct: startFixtureServer,
  'HTTP to HTTP': async (context) => startHttpWrap(context, ['--url', await startFixtureServer(context)]),
  'HTTP to stdio': (context) => startHttpWrap(context, ['--', ...createFixtureCommand(context, 'stdio')]),
  'HTTP to stdio to HTTP': async (context) =>
    startHttpWrap(context, ['--', ...createWrapCommand(context, ['--url', await startFixtureServer(context)]).command]),
};

describe.for(Object.entries(scenarioCounts))('the server scenarios of %s', ([revision, scenarioCount]) => {
  test.for(Object.entries(routes))('%s', async ([route, startRoute], context) => {
    const scores = await runSuite(context, ['server', '--url', await startRoute(context), '--requirements', revision]);
    const expected = expectedFailures.filter((entry) => entry.revision === revision && entry.route === route);
    const errorMessages = Object.values(scores).flatMap(({ errorMessages }) => errorMessages);
    context
      .expect(listFailures(scores), errorMessages.join('\n'))
      .toEqual(Object.fromEntries(expected.map(({ scenario, checks }) => [scenario, checks])));
    context.expect(Object.keys(scores)).toHaveLength(scenarioCount);
  });
});
