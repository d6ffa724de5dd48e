import type { JsonObject } from '../../../engine/operation.ts';
import { asString, toObject } from '../../../util/json.ts';
import { openAppServer } from '../app-server/connection.ts';
import type { ConfigQuery, ResolvedConfig } from '../config.ts';
import { getProxyMismatchReason, isSetInDotEnv } from './network.ts';

/** The result of `account/read`. */
export interface AccountInfo {
  account: { type: string } | null;
  workspaceRouting?: { backendOrigin: string; accountRoutingOverride: string } | null;
}

export interface CodexRoute {
  upstream: string;
  /** Returns the config that sends model requests to `url`. */
  createOverride(url: string): JsonObject;
}

const routeKeys = ['openai_base_url', 'model_provider', 'model_providers'];
const routeRequirements = ['modelProvider', 'modelProviders', 'chatgptBaseUrl', 'enforceResidency', 'application'];
const chatGptOrigin = 'https://chatgpt.com';
/** Codex recognizes these hosts by the base URL, and formats requests to them differently. */
const azureHost = /azure|windows\.net/i;

/** Returns the route of Codex's model requests. Throws if the route is uncertain or not overridable by `-c`. */
export async function resolveCodexRoute(
  resolvedConfig: ResolvedConfig,
  getAccount: () => Promise<AccountInfo>,
): Promise<CodexRoute> {
  assertRouteOverridable(resolvedConfig);
  const config = toObject(resolvedConfig.config);
  const name = asString(config.model_provider) ?? 'openai';
  if (name === 'openai') {
    const upstream = asString(config.openai_base_url) || getDefaultUpstream(config, await getAccount());
    return { upstream: requireRelayableUpstream(upstream), createOverride: (url) => ({ openai_base_url: url }) };
  }
  const provider = toObject(toObject(config.model_providers)[name]);
  const upstream = asString(provider.base_url);
  if (!upstream || provider.aws) throw new Error(`the provider ${name} cannot be relayed`);
  return {
    upstream: requireRelayableUpstream(upstream),
    createOverride: (url) => ({ model_providers: { [name]: { base_url: url } } }),
  };
}

export async function readAccount(query: ConfigQuery): Promise<AccountInfo> {
  const { request, close } = await openAppServer(query);
  return request<AccountInfo>('account/read', {}).finally(close);
}

function assertRouteOverridable({ layers, requirements, codexHome }: ResolvedConfig): void {
  if (routeRequirements.some((key) => toObject(requirements)[key])) throw new Error('a policy fixes the model route');
  for (const { name, config } of layers) {
    // A repository must never choose where credentials go, and these managed layers override `-c` flags.
    if (/^(project|legacyManaged)/.test(name.type) && routeKeys.some((key) => key in config)) {
      throw new Error(`${name.type === 'project' ? "the project's" : 'a managed'} config sets the model route`);
    }
  }
  if (isSetInDotEnv(codexHome, /_base_url$/i)) throw new Error("Codex's .env file sets a base URL");
}

function getDefaultUpstream(config: JsonObject, { account, workspaceRouting: routing }: AccountInfo): string {
  const { OPENAI_BASE_URL, CODEX_API_KEY } = process.env;
  if (OPENAI_BASE_URL) throw new Error('OPENAI_BASE_URL is set, which only some versions of Codex honor');
  if (account?.type === 'apiKey') return 'https://api.openai.com/v1';
  // `codex exec` prefers CODEX_API_KEY to the stored credentials.
  if (account?.type !== 'chatgpt' || CODEX_API_KEY) throw new Error("Codex's account type cannot be determined");
  const isRouted =
    routing && (routing.backendOrigin !== chatGptOrigin || routing.accountRoutingOverride !== 'NO_CONSTRAINT');
  if (isRouted || !(asString(config.chatgpt_base_url) ?? `${chatGptOrigin}/`).startsWith(`${chatGptOrigin}/`)) {
    throw new Error('this ChatGPT workspace has a custom route');
  }
  return `${chatGptOrigin}/backend-api/codex`;
}

function requireRelayableUpstream(upstream: string): string {
  if (azureHost.test(upstream)) throw new Error('Azure endpoints cannot be relayed');
  const mismatchReason = getProxyMismatchReason(upstream);
  if (mismatchReason) throw new Error(mismatchReason);
  return upstream;
}
