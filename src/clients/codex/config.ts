// Reads the config layers, hooks and requirements that Codex loads for a session.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parse } from 'smol-toml';
import type { JsonObject } from '../../engine/operation.ts';
import { computeFileFingerprint } from '../../platform/files.ts';
import { type AppServerOptions, openAppServer } from './app-server/connection.ts';
import { mergeTables } from './launch/arguments.ts';

export interface ServerEntry {
  enabled?: boolean;
  command?: string;
  args?: string[];
  env?: Record<string, string>;
  env_vars?: (string | { name: string })[];
  url?: string;
  bearer_token_env_var?: string;
  http_headers?: Record<string, string>;
  env_http_headers?: Record<string, string>;
  environment_id?: string;
  enabled_tools?: string[];
  disabled_tools?: string[];
  default_tools_approval_mode?: string;
  tools?: Record<string, { approval_mode?: string; enabled?: boolean }>;
}

export interface HookGroup {
  matcher?: string;
  hooks: JsonObject[];
}

/** The keys of config.toml that Speculate reads. */
export interface CodexConfig {
  approval_policy?: unknown;
  features?: Record<string, unknown>;
  hooks?: { PreToolUse?: HookGroup[] };
  mcp_servers?: Record<string, ServerEntry>;
  mcp_optional_startup_grace_ms?: number;
  sandbox_workspace_write?: {
    writable_roots?: string[];
    exclude_slash_tmp?: boolean;
    exclude_tmpdir_env_var?: boolean;
  };
  shell_environment_policy?: {
    inherit?: string;
    set?: Record<string, string>;
    exclude?: string[];
    include_only?: string[];
    filters?: Record<string, string>;
  };
}

export interface ConfigLayer {
  name: { type: string; file?: string; dotCodexFolder?: string };
  version?: string;
  config: CodexConfig;
  /** Set for a project that is not trusted yet. */
  disabledReason?: string | null;
}

export interface ListedHook {
  key: string;
  eventName: string;
  matcher: string | null;
  source: string;
  /** Set for a hook that calls an MCP server. */
  server?: string;
  command?: string;
  enabled: boolean;
  currentHash: string;
  trustStatus: string;
}

export interface ResolvedConfig {
  codexHome: string;
  config: CodexConfig;
  /** In descending order of precedence. */
  layers: readonly ConfigLayer[];
  hooks: readonly ListedHook[];
  /** Set if an administrator restricts Codex. The app server does not report every restriction. */
  requirements: { allowManagedHooksOnly?: boolean | null } | undefined;
}

export interface ConfigQuery extends AppServerOptions {
  profile?: string;
  ignoresUserConfig?: boolean;
}

export async function readResolvedConfig(query: ConfigQuery): Promise<ResolvedConfig> {
  const { cwd, profile, ignoresUserConfig } = query;
  const { codexHome, request, close } = await openAppServer(query);
  const [configResult, hooksResult, { requirements }] = await Promise.all([
    request<{ layers: ConfigLayer[] }>('config/read', { includeLayers: true, cwd }),
    request<{ data: { hooks: ListedHook[] }[] }>('hooks/list', { cwds: [cwd] }),
    request<{ requirements: ResolvedConfig['requirements'] | null }>('configRequirements/read'),
  ]).finally(close);
  // The app server has no flag for a profile, nor one that ignores the user's config.
  const layers = configResult.layers.flatMap((layer): ConfigLayer[] => {
    const { type } = layer.name;
    if (ignoresUserConfig && type === 'project')
      return [{ ...layer, disabledReason: "the project's trust is stored in the ignored user config" }];
    if (type !== 'user') return [layer];
    if (ignoresUserConfig) return [{ ...layer, config: {} }];
    return profile ? [readProfileLayer(join(codexHome, `${profile}.config.toml`)), layer] : [layer];
  });
  const activeLayers = layers.filter(({ disabledReason }) => !disabledReason);
  return {
    codexHome,
    config: mergeTables(...activeLayers.map(({ config }) => config as JsonObject).reverse()),
    layers,
    hooks: hooksResult.data.flatMap(({ hooks }) => hooks),
    requirements: requirements ?? undefined,
  };
}

/** Returns the directory that contains a layer's config, hooks and rules. */
export function findLayerDirectory({ name }: ConfigLayer): string | undefined {
  return name.dotCodexFolder ?? (name.file && dirname(name.file));
}

function readProfileLayer(file: string): ConfigLayer {
  try {
    return { name: { type: 'profile', file }, config: parse(readFileSync(file, 'utf8').replace(/^\uFEFF/, '')) };
  } catch {
    // The parser's message quotes the file, which may contain keys. Codex reports the details.
    throw new Error(`the profile ${file} cannot be read`);
  }
}

/** Caches the resolved config, and rereads the config after one of its files has changed. */
export class CodexConfigCache {
  readonly #query: ConfigQuery;
  #resolvedConfig: Promise<ResolvedConfig>;
  #files: string[] = [];
  #fingerprint = '';

  /** Pass `initialRead` if the config has already been read. */
  constructor(query: ConfigQuery, initialRead = readResolvedConfig(query)) {
    this.#query = query;
    this.#resolvedConfig = this.#trackFiles(initialRead);
  }

  /** The `-c` flags that the user launched the session with. */
  get sessionFlags(): readonly string[] {
    return this.#query.flags ?? [];
  }

  get(): Promise<ResolvedConfig> {
    const fingerprint = computeFileFingerprint(this.#files);
    if (fingerprint !== this.#fingerprint) {
      this.#fingerprint = fingerprint;
      this.#resolvedConfig = this.#trackFiles(readResolvedConfig(this.#query));
    }
    return this.#resolvedConfig;
  }

  #trackFiles(pendingConfig: Promise<ResolvedConfig>): Promise<ResolvedConfig> {
    pendingConfig.then(
      ({ layers }) => {
        const files = layers.flatMap((layer) => {
          const directory = findLayerDirectory(layer);
          return directory ? [layer.name.file ?? join(directory, 'config.toml'), join(directory, 'hooks.json')] : [];
        });
        if (files.join() === this.#files.join()) return;
        this.#files = files;
        this.#fingerprint = computeFileFingerprint(files);
      },
      () => {},
    );
    return pendingConfig;
  }
}
