import { createReadStream, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { defaultSettings, type Settings } from '../engine/settings.ts';
import { getErrorCode, getErrorMessage, UserError } from '../util/errors.ts';
import { userConfigFile } from './paths.ts';
import type { Config } from './schema.ts';

const maxConfigBytes = 2 ** 20;
const readErrorMessages: Record<string, string> = {
  ENOENT: 'there is no such file',
  EISDIR: 'the path is a directory',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'the content is not UTF-8; save the file with that encoding',
};

/** Reads the config file at `path`, or else the user-level config file, which may be absent. */
export async function loadConfig(path?: string): Promise<Config> {
  const file = resolve(path ?? userConfigFile);
  let text: string;
  try {
    if (path === undefined && !statSync(file, { throwIfNoEntry: false })) return {};
    // The size of a pipe is unknown until the pipe has been read.
    const bytes = Buffer.concat(await createReadStream(file, { end: maxConfigBytes }).toArray());
    if (bytes.length > maxConfigBytes) throw new Error('the file is larger than 1 MiB');
    text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (error) {
    const cause = readErrorMessages[getErrorCode(error) ?? ''] ?? getErrorMessage(error);
    throw new UserError(`Cannot read the config file ${file}: ${cause}`);
  }
  // Loading zod takes longer than the rest of startup, so the parser is imported only if a config file exists.
  const config = (await import('./parser.ts')).parseConfig(text, file);
  if (config.state?.path)
    config.state.path = resolve(dirname(file), config.state.path.replace(/^~(?=$|[/\\])/, homedir));
  return config;
}

export function toSettings(config: Config): Settings {
  const { effort, rulesOnly = defaultSettings.rulesOnly, statsTool = defaultSettings.statsTool } = config;
  const reads = { ...defaultSettings.reads, effort, ...config.reads };
  const servers = Object.entries(config.servers ?? {}).map(
    ([name, { command, url, headers, oauth, ...serverSettings }]) => [
      name,
      {
        ...reads,
        ...serverSettings,
        // A server's settings extend these global lists, and cannot remove an entry.
        deny: [...reads.deny, ...(serverSettings.deny ?? [])],
        lifetimeMsByTool: { ...reads.lifetimeMsByTool, ...serverSettings.lifetimeMsByTool },
        rules: [...reads.rules, ...(serverSettings.rules ?? [])],
      },
    ],
  );
  return {
    rulesOnly,
    statsTool,
    streamSignals: config.streamSignals ?? defaultSettings.streamSignals,
    checks: { ...defaultSettings.checks, effort, ...config.checks },
    reads,
    servers: Object.fromEntries(servers),
    state: { ...defaultSettings.state, ...config.state },
  };
}

export async function loadSettings(path?: string): Promise<Settings> {
  return toSettings(await loadConfig(path));
}

/** Whether `SPECULATE_DISABLE` is set, in which case every client and server runs unmodified. */
export function isDisabled(): boolean {
  return !['', '0', 'false'].includes(process.env.SPECULATE_DISABLE ?? '');
}
