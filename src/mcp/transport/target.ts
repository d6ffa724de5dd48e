import { basename } from 'node:path';
import type { Config, ServerConfig } from '../../config/schema.ts';
import { UserError } from '../../util/errors.ts';
import type { ServerTarget, UrlTarget } from './upstream.ts';

/** Programs and subcommands that start the program named by the next word. */
const launcherPattern =
  /^(npx|pnpx|bunx|uvx|uv|pipx|node|bun|deno|tsx|python[\d.]*|docker|podman|cmd|env|run|exec|dlx|tool)$/;
/** A launcher's options whose value is the next word, as in `docker run -e TOKEN image`. */
const valueOptionPattern = /^(-[epvw]|--(env|env-file|volume|mount|name|network|user|directory|project|python|with))$/;

const variablePattern = /\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}/g;

/** A saved entry passes these to `wrap` in environment variables, because a URL or header may contain a key. */
export interface RemoteServerEntry {
  url: string;
  headers?: Record<string, string>;
  /** Maps a header name to the variable with its value. The header is omitted if the variable is unset. */
  headerVariables?: Record<string, string>;
  bearerVariable?: string;
}

/** Validates the URL and headers, and expands `${NAME}` and `${NAME:-default}`. Errors never contain a value. */
export function createUrlTarget(
  url: string,
  headers: Iterable<readonly [name: string, value: string]> = [],
): UrlTarget {
  const expandedUrl = expandVariables(url, 'the URL');
  if (!/^https?:\/\//i.test(expandedUrl) || !URL.canParse(expandedUrl)) {
    throw new UserError('The URL is invalid. A valid URL starts with https:// or http://.');
  }
  const expandedHeaders = [...headers].map(([name, template]) => {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) throw new UserError('A header must look like "Name: value".');
    const value = expandVariables(template, `the header ${name}`).trim();
    if (/[^\t\x20-\x7e\x80-\xff]/.test(value))
      throw new UserError(`The header ${name} contains a line break or another character that HTTP forbids.`);
    return [name, value];
  });
  return { url: expandedUrl, headers: Object.fromEntries(expandedHeaders) };
}

/** Returns the default name of a server: its name in the config, or else its host, package or script. */
export function getServerName(target: ServerTarget, config: Config): string {
  const configEntry = findServerEntry(target, config);
  if (configEntry) return configEntry[0];
  if ('url' in target) return new URL(target.url).hostname;
  const names = target.command
    .filter((word, index, words) => !/^-|^\/\w$|=|:\/\//.test(word) && !valueOptionPattern.test(words[index - 1] ?? ''))
    .map((word) => basename(word).replace(/(?<=.)@.*|\.\w+$/, ''));
  return names.find((name) => !launcherPattern.test(name)) ?? names[0] ?? 'server';
}

/** Returns the config entry with the command or URL of `target`. */
export function findServerEntry(
  target: ServerTarget,
  { servers = {} }: Config,
): [name: string, entry: ServerConfig] | undefined {
  return Object.entries(servers).find(([, { url, command }]) =>
    'url' in target
      ? url?.replace(variablePattern, (text, name, fallback) => readVariable(name, fallback) ?? text) === target.url
      : JSON.stringify(command) === JSON.stringify(target.command),
  );
}

export function expandVariables(template: string, fieldName: string): string {
  return template.replace(variablePattern, (_, name: string, fallback?: string) => {
    const value = readVariable(name, fallback);
    if (value === undefined) throw new UserError(`The environment variable ${name}, used in ${fieldName}, is not set.`);
    return value;
  });
}

function readVariable(name: string, fallback: string | undefined): string | undefined {
  return fallback === undefined ? process.env[name] : process.env[name] || fallback;
}

export function encodeRemoteEnvironment({
  url,
  headers = {},
  headerVariables = {},
  bearerVariable,
}: RemoteServerEntry): Record<string, string> {
  const toNumberedEntries = (prefix: string, table: Record<string, string>) =>
    Object.entries(table).map(([name, value], index) => [`${prefix}_${index + 1}`, `${name}: ${value}`]);
  return {
    SPECULATE_URL: url,
    ...Object.fromEntries(toNumberedEntries('SPECULATE_HEADER', headers)),
    ...Object.fromEntries(toNumberedEntries('SPECULATE_HEADER_FROM', headerVariables)),
    ...(bearerVariable && { SPECULATE_BEARER_FROM: bearerVariable }),
  };
}

export function decodeRemoteEnvironment(env: NodeJS.ProcessEnv): UrlTarget {
  const { SPECULATE_URL: url = '', SPECULATE_BEARER_FROM: bearerVariable } = env;
  if (!URL.canParse(url)) throw new UserError('SPECULATE_URL must contain the URL of the server.');
  if (bearerVariable && !env[bearerVariable])
    throw new UserError(`The environment variable ${bearerVariable}, which must contain the bearer token, is not set.`);
  const headers = new Map<string, string>();
  for (const [key, line = ''] of Object.entries(env)) {
    const [isHeader, isIndirect] = key.match(/^SPECULATE_HEADER(_FROM)?_\d+$/) ?? [];
    const [name = '', text = ''] = line.split(/: (.*)/s);
    const value = isIndirect ? env[text]?.trim() || undefined : text;
    // A value from a variable takes precedence over a literal value, as in Codex.
    if (isHeader && value !== undefined && (isIndirect || !headers.has(name.toLowerCase()))) {
      headers.set(name.toLowerCase(), value);
    }
  }
  if (bearerVariable) headers.set('authorization', `Bearer ${env[bearerVariable]}`);
  return { url, headers: Object.fromEntries(headers) };
}

export function hasAuthorization(headers: object): boolean {
  return Object.keys(headers).some((name) => /^authorization$/i.test(name));
}
