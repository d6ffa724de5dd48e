import { createServer } from 'node:http';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import { resolveClaudeRoute } from '../../../src/clients/claude/launch/model-route.ts';
import { claudeBinary, createClaudeHarness } from '../../harness/claude.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { createFixture } from '../../harness/fixture.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { requireTool } from '../../harness/requirements.ts';
import { type ClientHarness, runSession } from '../../harness/session.ts';
import { parseReport } from '../../harness/trace.ts';

const baseUrlSettings = JSON.stringify({ env: { ANTHROPIC_BASE_URL: 'https://a.test' } });

function resolveRoute(
  context: TestContext,
  files: Record<string, string>,
  env: Record<string, string>,
  settings?: string,
) {
  const cwd = createTempDirectory(context, files);
  for (const name of Object.keys(process.env)) if (/proxy|anthropic|claude/i.test(name)) vi.stubEnv(name, undefined);
  for (const [name, value] of Object.entries({ ...env, CLAUDE_CONFIG_DIR: `${cwd}/home` })) vi.stubEnv(name, value);
  context.onTestFinished(() => void vi.unstubAllEnvs());
  const launch = { interactive: false, options: {}, sources: ['user', 'project', 'local'], settings };
  return resolveClaudeRoute({ cwd, launch, args: [], dir: cwd, setShellLines() {} });
}

test('a direct connection keeps eager streaming, and uses its HTTP proxy for HTTPS', (context) => {
  const route = resolveRoute(context, {}, { HTTP_PROXY: 'http://p.test', CLAUDE_CODE_USE_BEDROCK: '0' });
  expect(route).toMatchObject({ upstream: 'https://api.anthropic.com', env: { https_proxy: 'http://p.test' } });
  expect(route.redirect('relay', {}).env).toEqual({
    ANTHROPIC_BASE_URL: 'relay',
    CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING: '1',
  });
});

test.for([
  [/CLAUDE_CODE_USE_VERTEX is set/, {}, { CLAUDE_CODE_USE_VERTEX: '1' }],
  [/CLIENT_CERT is set/, { 'home/settings.json': '\uFEFF{"env":{"CLAUDE_CODE_CLIENT_CERT":"a"}}' }, {}],
  [/project's settings/, { '.claude/settings.local.json': baseUrlSettings }, {}],
  [/managed settings/, { 'home/remote-settings.json': baseUrlSettings }, {}],
  [/--settings is already in use/, {}, {}, baseUrlSettings],
] as [RegExp, Record<string, string>, Record<string, string>, string?][])(
  'rejects the route: %s',
  ([expectedError, ...args], context) => {
    expect(() => resolveRoute(context, ...args)).toThrow(expectedError);
  },
);

describe('the real Claude Code', () => {
  test.for(['environment', 'settings'])(
    'is relayed, with a base URL and a proxy in its %s',
    async (source, context) => {
      requireTool(context, 'claude', claudeBinary);
      const proxiedUrls: unknown[] = [];
      const rejectRequest = (url: unknown, socket: { destroy(): void }) => proxiedUrls.push(url) && socket.destroy();
      const proxy = createServer(({ url, socket }) => rejectRequest(url, socket));
      const HTTP_PROXY = await listenForTest(
        context,
        proxy.on('connect', ({ url }, socket) => rejectRequest(url, socket)),
      );
      const hooks = { SessionStart: [{ hooks: [{ type: 'command', command: 'printenv ANTHROPIC_BASE_URL > used' }] }] };
      let route = { ANTHROPIC_BASE_URL: '', HTTP_PROXY, NO_PROXY: 'a.test' };
      const harness: ClientHarness = {
        ...createClaudeHarness(),
        prepare(fixture, model, options) {
          route = { ...route, ANTHROPIC_BASE_URL: model.url };
          const { args, env } = createClaudeHarness({
            settings: { hooks, env: source === 'settings' ? route : {} },
          }).prepare(fixture, model, options);
          return { args, env: { ...env, ...(source === 'settings' ? { ANTHROPIC_BASE_URL: HTTP_PROXY } : route) } };
        },
      };
      const session = await runSession(
        context,
        harness,
        createFixture(context),
        { run: ['--observe', 'proxy'] },
        async (agent) => {
          context.expect((await agent.shell('cat used')).output).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\w{24}$/);
          const { output } = await agent.shell("env | grep -i -E '^(anthropic_base|no_proxy|speculate_own)' | sort");
          context.expect(output).toBe(`ANTHROPIC_BASE_URL=${route.ANTHROPIC_BASE_URL}\nNO_PROXY=a.test`);
        },
      );
      context.expect(parseReport(session).observe.active).toBe('proxy');
      context.expect(proxiedUrls.filter((url) => String(url).includes('127.0.0.1'))).toEqual([]);
    },
  );
});
