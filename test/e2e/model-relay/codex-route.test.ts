import { beforeEach, expect, test, vi } from 'vitest';
import type { ResolvedConfig } from '../../../src/clients/codex/config.ts';
import { type AccountInfo, readAccount, resolveCodexRoute } from '../../../src/clients/codex/launch/model-route.ts';
import { Conversation } from '../../harness/agent.ts';
import { createCodexHarness } from '../../harness/codex.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { createFixture } from '../../harness/fixture.ts';
import { requireTool } from '../../harness/requirements.ts';
import { runSession } from '../../harness/session.ts';

const apiKeyAccount: AccountInfo = { account: { type: 'apiKey' } };
const chatGptAccount: AccountInfo = { account: { type: 'chatgpt' } };
const createResolvedConfig = (config: object, overrides: object = {}): ResolvedConfig =>
  ({
    codexHome: '/nonexistent',
    config,
    layers: [],
    hooks: [],
    requirements: undefined,
    ...overrides,
  }) as ResolvedConfig;
const createRouteLayer = (type: string) => ({
  layers: [{ name: { type }, config: { openai_base_url: 'https://a.test' } }],
});

beforeEach(() => {
  vi.stubEnv('OPENAI_BASE_URL', undefined).stubEnv('CODEX_API_KEY', undefined);
  return () => void vi.unstubAllEnvs();
});

test.for([
  [{}, apiKeyAccount, 'https://api.openai.com/v1'],
  [{}, chatGptAccount, 'https://chatgpt.com/backend-api/codex'],
  [{ openai_base_url: 'https://a.test/v1' }, chatGptAccount, 'https://a.test/v1'],
] as const)('with %j and %j, the upstream is %s', async ([config, account, upstream]) => {
  expect((await resolveCodexRoute(createResolvedConfig(config), async () => account)).upstream).toBe(upstream);
});

test('an uncertain route is rejected', async (context) => {
  const workspaceRouting = { backendOrigin: 'https://chatgpt.com', accountRoutingOverride: 'us' };
  const codexHome = createTempDirectory(context, { '.env': 'export OPENAI_BASE_URL=http://a.test\n' });
  const cases = [
    [createResolvedConfig({}), { account: null }, /account type/],
    [createResolvedConfig({}), { ...chatGptAccount, workspaceRouting }, /custom route/],
    [createResolvedConfig({ model_provider: 'ollama' }), apiKeyAccount, /provider ollama/],
    [createResolvedConfig({ openai_base_url: 'https://a.openai.azure.test' }), apiKeyAccount, /Azure/],
    [createResolvedConfig({}, createRouteLayer('project')), apiKeyAccount, /project's config/],
    [createResolvedConfig({}, createRouteLayer('legacyManagedConfigTomlFromFile')), apiKeyAccount, /managed config/],
    [createResolvedConfig({}, { requirements: { enforceResidency: 'us' } }), apiKeyAccount, /policy/],
    [createResolvedConfig({}, { codexHome }), apiKeyAccount, /\.env/],
  ] as const;
  for (const [resolved, account, expectedError] of cases)
    await expect(resolveCodexRoute(resolved, async () => account)).rejects.toThrow(expectedError);
});

test('the real Codex reports its account type', async (context) => {
  const [harness, fixture] = [createCodexHarness(), createFixture(context)];
  const binary = requireTool(context, 'codex', harness.binary);
  harness.prepare(fixture, await harness.serveModel(context, fixture, new Conversation(async () => {})), {});
  for (const name of Object.keys(process.env)) vi.stubEnv(name, undefined);
  for (const [name, value] of Object.entries(fixture.env)) vi.stubEnv(name, value);
  expect(await readAccount({ binary, cwd: fixture.project })).toMatchObject(apiKeyAccount);
});

test('a user-defined provider is relayed with its other settings', async (context) => {
  const harness = createCodexHarness({ transport: 'sse' });
  requireTool(context, 'codex', harness.binary);
  const customHarness: typeof harness = {
    ...harness,
    prepare(fixture, model, options) {
      const provider = `model_providers.custom={name="Custom",base_url="${model.url}/v1",env_key="CUSTOM_KEY"}`;
      return harness.prepare(fixture, model, {
        ...options,
        clientArgs: ['-c', provider, '-c', 'model_provider="custom"'],
      });
    },
  };
  const options = { run: ['--observe', 'proxy'], env: { CUSTOM_KEY: 'dummy' } };
  const { stderr } = await runSession(context, customHarness, createFixture(context), options, async (agent) => {
    expect((await agent.shell('echo hello')).output).toBe('hello\n');
  });
  expect(stderr).toContain('(observe proxy)');
  expect(stderr).toContain('provider: custom');
});
