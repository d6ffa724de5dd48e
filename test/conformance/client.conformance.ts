import { describe, test } from 'vitest';
import { quoteWords } from '../../src/util/text.ts';
import { createWrapCommand } from '../harness/mcp-client.ts';
import { bundleSource } from '../harness/mcp-server.ts';
import { runSuite } from './suite.ts';

/** The client scenarios, except those in oauth.conformance.ts. */
const scenarios = {
  '2025-11-25': [
    'initialize',
    'tools_call',
    'elicitation-sep1034-client-defaults',
    'sse-retry',
    'json-schema-2020-12-preservation',
  ],
  '2026-07-28': [
    'tools_call',
    'request-metadata',
    'sep-2322-client-request-state',
    'http-standard-headers',
    'http-custom-headers',
    'http-invalid-tool-headers',
    'json-schema-ref-no-deref',
    'json-schema-2020-12-preservation',
  ],
};

describe.for(Object.entries(scenarios))('wrap --url in the client scenarios of %s', ([revision, names]) => {
  test.for(names)('%s', async (name, context) => {
    const wrapCommand = createWrapCommand(context, ['--url']).command;
    const command = quoteWords([process.execPath, bundleSource(context, 'test/conformance/client.ts'), ...wrapCommand]);
    const args = ['client', '--command', command, '--scenario', name, '--spec-version', revision];
    const score = (await runSuite(context, args))[name];
    context.expect(score?.errorMessages).toEqual([]);
    context.expect(score?.passedCount).toBeGreaterThan(0);
  });
});
