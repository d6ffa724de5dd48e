import { join } from 'node:path';
import { describe, test } from 'vitest';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { quoteWords } from '../../src/util/text.ts';
import { createTempDirectory } from '../harness/files.ts';
import { bundleSource } from '../harness/mcp-server.ts';
import { createFakeBrowser } from '../mcp/oauth/issuer.ts';
import { runSuite } from './suite.ts';

/**
 * Every OAuth scenario of the specification, except for the optional extensions that Speculate does not implement:
 * client-credentials-basic and -jwt, enterprise-managed-authorization, wif-jwt-bearer, dpop and dpop-nonce.
 */
const scenarios = {
  '2025-03-26': ['2025-03-26-oauth-metadata-backcompat', '2025-03-26-oauth-endpoint-fallback'],
  '2025-11-25': [
    ...['default', 'var1', 'var2', 'var3'].map((name) => `metadata-${name}`),
    ...['from-www-authenticate', 'from-scopes-supported', 'omitted-when-undefined', 'step-up', 'retry-limit'].map(
      (name) => `scope-${name}`,
    ),
    ...['basic', 'post', 'none'].map((name) => `token-endpoint-auth-${name}`),
    'basic-cimd',
    'pre-registration',
  ],
  '2026-07-28': [
    // The other scenarios above do not depend on the protocol version, and are not repeated.
    'metadata-default',
    'scope-step-up',
    ...['supported', 'not-advertised', 'supported-missing', 'wrong-issuer', 'unexpected', 'normalized'].map(
      (name) => `iss-${name}`,
    ),
    'resource-mismatch',
    'offline-access-scope',
    'offline-access-not-supported',
    'authorization-server-migration',
    'metadata-issuer-mismatch',
  ],
};

describe.concurrent.for(Object.entries(scenarios))('logins in the client scenarios of %s', ([revision, names]) => {
  test.for(names)('auth/%s', async (name, context) => {
    const [user, client] = ['oauth-user', 'client'].map((file) => bundleSource(context, `test/conformance/${file}.ts`));
    const commandArguments = [
      user,
      client,
      getProgramPath('speculate'),
      createFakeBrowser(context),
      join(createTempDirectory(context), 'config'),
    ];
    const command = quoteWords([process.execPath, ...(commandArguments as string[])]);
    const args = [
      'client',
      '--command',
      command,
      '--scenario',
      `auth/${name}`,
      '--spec-version',
      revision,
      '--timeout',
      '100000',
    ];
    const [score] = Object.values(await runSuite(context, args));
    context.expect(score?.errorMessages).toEqual([]);
    context.expect(score?.passedCount).toBeGreaterThan(0);
  });
});
