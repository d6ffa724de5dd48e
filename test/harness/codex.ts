import { existsSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { stringify, type TomlTable } from 'smol-toml';
import which from 'which';
import { openAppServer } from '../../src/clients/codex/app-server/connection.ts';
import type { ListedHook } from '../../src/clients/codex/config.ts';
import { quoteWord } from '../../src/util/text.ts';
import type { StreamChunks } from './agent.ts';
import { CodexModel } from './codex-model.ts';
import { type ResponsesTransport, serveResponses } from './codex-responses.ts';
import type { ToolStyle } from './codex-tools.ts';
import { writeFiles } from './files.ts';
import type { Fixture } from './fixture.ts';
import type { ClientHarness, ModelServer, SessionOptions } from './session.ts';
import { findToolPath } from './tools.ts';

export const codexBinary = findToolPath('.bin/codex');

export interface CodexHarnessOptions {
  style?: ToolStyle;
  transport?: ResponsesTransport;
  /** Top-level keys of config.toml. Tables are merged into the harness's config, entry by entry. */
  config?: TomlTable;
  /** Awaited between a call's last argument and its end, as if the model were still writing. */
  onInputStreamed?(input: string): Promise<void>;
  streamChunks?: StreamChunks;
}

/** Creates a harness for the real Codex. The defaults are Codex's: code mode, over WebSocket. */
export function createCodexHarness({
  style = 'code',
  transport = 'websocket',
  config = {},
  onInputStreamed,
  streamChunks,
}: CodexHarnessOptions = {}): ClientHarness {
  const models = new WeakMap<ModelServer, CodexModel>();
  return {
    client: 'codex',
    title: style === 'code' ? 'codex in code mode' : 'codex with flat tools',
    binary: codexBinary,
    async serveModel(scope, _fixture, conversation) {
      const model = new CodexModel(style, conversation);
      const server = await serveResponses(
        scope,
        transport,
        (request) => model.createResponse(request),
        onInputStreamed,
        streamChunks,
      );
      models.set(server, model);
      return server;
    },
    prepare(fixture, server, options) {
      (models.get(server) as CodexModel).shell = which.sync(options.shell ?? 'bash');
      const PATH = [dirname(codexBinary ?? ''), fixture.env.PATH].join(delimiter);
      writeHome(fixture, mergeConfig(createConfig(fixture, server, style, options), config), options);
      const mode = options.interactive ? ['--no-daemon'] : ['exec'];
      return { args: [...mode, ...(options.clientArgs ?? []), options.prompt ?? 'go'], env: { PATH } };
    },
  };
}

export const codexHarnesses = [createCodexHarness(), createCodexHarness({ style: 'flat', transport: 'sse' })];

/** Returns the `hooks.state` that trusting `hooks` in Codex would save. Overwrites the fixture's config. */
export async function createTrustedHooks(fixture: Fixture, hooks: TomlTable): Promise<TomlTable> {
  writeFiles(fixture.home, { '.codex/config.toml': stringify({ hooks }) });
  const server = await openAppServer({ binary: codexBinary as string, cwd: fixture.project, env: fixture.env });
  const { data } = await server.request<{ data: { hooks: ListedHook[] }[] }>('hooks/list', {}).finally(server.close);
  return Object.fromEntries((data[0]?.hooks ?? []).map(({ key, currentHash }) => [key, { trusted_hash: currentHash }]));
}

function writeHome(fixture: Fixture, config: TomlTable, { deny }: SessionOptions): void {
  const rules = (deny?.commands ?? []).map(
    (prefix) => `prefix_rule(pattern=${JSON.stringify(prefix.split(' '))}, decision="forbidden")\n`,
  );
  writeFiles(join(fixture.home, '.codex'), {
    'auth.json': '{"OPENAI_API_KEY":"sk-dummy"}',
    'config.toml': stringify(config),
    'rules/denied.rules': rules.join(''),
  });
  // Codex starts login shells, and the system's profile resets PATH.
  for (const name of ['.profile', '.zprofile']) {
    if (existsSync(join(fixture.home, name))) continue;
    writeFiles(fixture.home, { [name]: `export PATH=${quoteWord(fixture.env.PATH ?? '')}\n` });
  }
}

function createConfig(fixture: Fixture, { url }: ModelServer, style: ToolStyle, options: SessionOptions): TomlTable {
  const servers = Object.entries(options.servers ?? {}).map(([name, entry]) => {
    const deniedTools = (options.deny?.tools ?? []).flatMap((tool) => tool.match(`^${name}/(.+)`)?.[1] ?? []);
    return [name, { ...entry, required: true, default_tools_approval_mode: 'approve', disabled_tools: deniedTools }];
  });
  return {
    ...(style === 'flat' && { model: 'gpt-5.5' }),
    openai_base_url: `${url}/v1`,
    chatgpt_base_url: `${url}/backend-api`,
    sandbox_mode: 'workspace-write',
    // The whole fixture is below /tmp, whereas a real home directory is not writable.
    sandbox_workspace_write: { exclude_slash_tmp: true },
    check_for_update_on_startup: false,
    analytics: { enabled: false },
    features: {
      statsig_gates: false,
      plugins: false,
      remote_plugin: false,
      daemon_updates: false,
      multi_agent_v2: true,
    },
    projects: { [fixture.project]: { trust_level: 'trusted' } },
    mcp_servers: Object.fromEntries(servers),
  };
}

function mergeConfig(base: TomlTable, overrides: TomlTable): TomlTable {
  const entries = Object.entries(overrides).map(([key, value]) => {
    const areTables = [base[key], value].every((side) => typeof side === 'object' && !Array.isArray(side));
    return [key, areTables ? mergeConfig(base[key] as TomlTable, value as TomlTable) : value];
  });
  return { ...base, ...Object.fromEntries(entries) };
}
