import { chmodSync, existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { parse, type TomlError } from 'smol-toml';
import { type ConfigFile, readConfigText } from '../../../integration/setup/config-file.ts';
import type { RegisteredRemote } from '../../../integration/setup/installer.ts';
import { UserError } from '../../../util/errors.ts';
import type { JsonObject } from '../../../util/json.ts';
import { type AppServer, openAppServer } from '../app-server/connection.ts';
import type { CodexConfig, ConfigLayer } from '../config.ts';
import { getCodexHome } from '../home.ts';
import { hasConfiguredToken } from '../server-entries.ts';

export function parseToml(path: string, text: string): JsonObject {
  try {
    return parse(text.replace(/^\uFEFF/, ''), { integersAsBigInt: 'asNeeded' }) as JsonObject;
  } catch (error) {
    const { line, message } = error as TomlError;
    throw new UserError(`Cannot read ${path}, line ${line}: ${message.split('\n')[0]}`);
  }
}

/** The user's config.toml, written through Codex's config API. */
export function createCodexConfigFile(path: string, binary: string): ConfigFile & { close(): void } {
  let server: Promise<AppServer> | undefined;
  let lastParse = { text: '', config: {} };
  return {
    path,
    parse(text) {
      if (text !== lastParse.text) lastParse = { text, config: parseToml(path, text) };
      return lastParse.config;
    },
    async write(edits, text) {
      if (!existsSync(binary)) {
        throw new UserError(
          `Editing ${path} requires Codex, but ${binary} does not exist. Install Codex, or pass --codex-bin.`,
        );
      }
      server ??= openAppServer({ binary, cwd: '/' });
      const { request } = await server;
      const { layers } = await request<{ layers: ConfigLayer[] }>('config/read', { includeLayers: true });
      if (readConfigText(path) !== text) throw new UserError(`${path} was changed by another process. Try again.`);
      const mode = statSync(path, { throwIfNoEntry: false })?.mode;
      await request('config/batchWrite', {
        expectedVersion: layers.find(({ name }) => name.type === 'user')?.version,
        edits: edits.map(([keys, value = null]) => ({ keyPath: formatKeyPath(keys), value, mergeStrategy: 'replace' })),
      });
      // Codex replaces the file with one that only the user can read.
      if (mode) chmodSync(path, mode);
    },
    close: () => void server?.then(({ close }) => close()).catch(() => {}),
  };
}

function formatKeyPath(keys: readonly string[]): string {
  return keys.map((key) => (/^[\w-]+$/.test(key) ? key : `"${key.replace(/["\\]/g, '\\$&')}"`)).join('.');
}

export function listCodexRemotes(revert: (config: JsonObject, file: string) => JsonObject): RegisteredRemote[] {
  const file = join(getCodexHome(), 'config.toml');
  const { mcp_servers = {} }: CodexConfig = revert(parseToml(file, readConfigText(file)), file);
  return Object.entries(mcp_servers).flatMap(([name, entry]) => {
    const { url, enabled, http_headers: headers = {} } = entry;
    return url && enabled !== false ? { name, url, headers, hasStaticToken: hasConfiguredToken(entry) } : [];
  });
}
