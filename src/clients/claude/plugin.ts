import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import manifest from '../../../package.json' with { type: 'json' };
import type { Settings } from '../../engine/settings.ts';
import { formatStartupLine, getSessionsDirectory } from '../../host/ipc/session-address.ts';
import { getPackagePath, getProgramPath } from '../../platform/package-files.ts';
import { quoteWord, quoteWords } from '../../util/text.ts';
import { type ModOptions, pluginName } from './protocol.ts';

export interface PluginExtras {
  /** The command that starts `claude-hook`. */
  hookCommand: readonly string[];
  /** The lines that the agent's shells run before each command. */
  shellPrelude?: string;
  /** A shell line that runs in the background when a session starts. */
  sessionStartLine?: string;
  /** False for a client that cannot load mods. */
  includesMod?: boolean;
  /** Settings hooks, by event. */
  hooks?: object;
}

/** Returns the plugin's files, which refer to the package only through `options.sidecar` and `extras.hookCommand`. */
export function createPluginFiles(
  settings: Settings,
  options: ModOptions,
  extras: PluginExtras,
): Record<string, string> {
  const { shellPrelude = '', sessionStartLine } = extras;
  const { version, description, license } = manifest;
  const session = `claude-\${CLAUDE_CODE_SESSION_ID-}`;
  const startupLine = formatStartupLine(settings, session);
  const interceptsChecks = options.observes && settings.checks.enabled && process.platform !== 'win32';
  const lines = shellPrelude + (interceptsChecks ? startupLine : '');
  const command = `printf %s ${quoteWord(lines)} >> "\${CLAUDE_ENV_FILE:-/dev/null}"`;
  const sessionStartHooks = [
    ...(lines ? [{ type: 'command', command }] : []),
    ...(sessionStartLine ? [{ type: 'command', command: sessionStartLine, async: true }] : []),
  ];
  // `Elicitation` is a settings hook, because a user's mod receives no `classic.*` event on a managed machine.
  const sessionPath = `${quoteWord(getSessionsDirectory(settings))}/"${session}"`;
  const elicitationCommand = `[ -e ${sessionPath} ] && ${quoteWords(extras.hookCommand)} ${sessionPath} 2>/dev/null || true`;
  const hooks = {
    ...(sessionStartHooks.length > 0 && { SessionStart: [{ hooks: sessionStartHooks }] }),
    ...(extras.includesMod !== false && {
      Elicitation: [{ hooks: [{ type: 'command', command: elicitationCommand, timeout: 10 }] }],
    }),
    ...extras.hooks,
  };
  const modSource = readFileSync(getPackagePath('dist/claude/register.js'), 'utf8');
  return {
    '.claude-plugin/plugin.json': JSON.stringify({ name: pluginName, version, description, license }),
    'hooks/hooks.json': JSON.stringify({ ...(extras.includesMod !== false && { modules: ['./register.js'] }), hooks }),
    'hooks/register.js': `const speculateOptions = ${JSON.stringify(options)};\n${modSource}`,
  };
}

/** The agent's shells run `shellPrelude` before each command. */
export function writePlugin(dir: string, settings: Settings, options: ModOptions, shellPrelude = ''): void {
  const hookCommand = [process.execPath, getProgramPath('claude-hook')];
  for (const [name, text] of Object.entries(createPluginFiles(settings, options, { hookCommand, shellPrelude }))) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), text);
  }
}
