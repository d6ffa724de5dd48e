import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import which from 'which';
import { quoteWord } from '../../src/util/text.ts';
import type { StreamChunks } from './agent.ts';
import { serveMessages } from './claude-model.ts';
import { writeFiles } from './files.ts';
import type { Fixture } from './fixture.ts';
import type { ClientHarness } from './session.ts';
import { findToolPath } from './tools.ts';

// Without install scripts, the main package holds only a stub.
export const claudeBinary = findToolPath(`@anthropic-ai/claude-code-${process.platform}-${process.arch}/claude`);

/** A prelude for `wrapClaudeBinary` that reports a version without mods. */
export const fakeOldVersionScript = '[ "$1" = --version ] && exec echo 2.1.200';

/** Returns a PATH on which `claude` is a script that runs `prelude`, and then executes the real client. */
export function wrapClaudeBinary({ root, env }: Fixture, prelude: string): { PATH: string } {
  mkdirSync(join(root, 'shim'), { recursive: true });
  const text = `#!/bin/sh\n${prelude}\nexec ${quoteWord(claudeBinary as string)} "$@"\n`;
  writeFileSync(join(root, 'shim/claude'), text, { mode: 0o755 });
  return { PATH: [join(root, 'shim'), env.PATH].join(delimiter) };
}

export interface ClaudeHarnessOptions {
  /** Top-level keys of the user's settings.json. */
  settings?: object;
  /** Replaces the default rules, which allow every tool that the scripts use. */
  allow?: readonly string[];
  streamChunks?: StreamChunks;
}

/** The real Claude Code, in manual permission mode. */
export function createClaudeHarness({ settings, allow, streamChunks }: ClaudeHarnessOptions = {}): ClientHarness {
  return {
    client: 'claude',
    title: 'claude',
    binary: claudeBinary,
    serveModel: (scope, fixture, conversation) => serveMessages(scope, fixture.project, conversation, streamChunks),
    prepare(fixture, model, options) {
      const [configDir, binDir] = [join(fixture.home, '.claude'), join(fixture.root, 'claude-bin')];
      const servers = Object.entries(options.servers ?? {});
      const permissions = {
        allow: allow ?? [
          'Bash',
          'Edit',
          'Write',
          'Read',
          'Agent',
          'mcp__speculate',
          ...servers.map(([name]) => `mcp__${name.replace(/[^\w-]/g, '_')}`),
        ],
        deny: [
          ...(options.deny?.commands ?? []).map((prefix) => `Bash(${prefix} *)`),
          ...(options.deny?.tools ?? []).map((tool) => `mcp__${tool.replace('/', '__')}`),
        ],
      };
      const state = {
        hasCompletedOnboarding: true,
        customApiKeyResponses: { approved: ['dummy-key'] },
        projects: { [fixture.project]: { hasTrustDialogAccepted: true } },
        mcpServers: Object.fromEntries(
          servers.map(([name, entry]) => [name, { type: 'url' in entry ? 'http' : 'stdio', ...entry }]),
        ),
      };
      writeFiles(configDir, {
        'settings.json': JSON.stringify({ permissions, ...settings }),
        '.claude.json': JSON.stringify(state),
      });
      if (!existsSync(binDir)) {
        mkdirSync(binDir);
        symlinkSync(claudeBinary as string, join(binDir, 'claude'));
      }
      const env = {
        PATH: [binDir, fixture.env.PATH].join(delimiter),
        SHELL: which.sync(options.shell ?? 'bash'),
        CLAUDE_CONFIG_DIR: configDir,
        CLAUDE_CODE_TMPDIR: fixture.tmp,
        ANTHROPIC_API_KEY: 'dummy-key',
        ANTHROPIC_BASE_URL: model.url,
        CLAUDE_CODE_MAX_RETRIES: '0',
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
        DISABLE_TELEMETRY: '1',
        DISABLE_ERROR_REPORTING: '1',
        DISABLE_AUTOUPDATER: '1',
      };
      const args = [...(options.interactive ? [] : ['-p']), options.prompt ?? 'go', '--permission-mode', 'manual'];
      return { args: [...args, ...(options.clientArgs ?? [])], env };
    },
  };
}
