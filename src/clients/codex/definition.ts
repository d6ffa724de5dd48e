import { join } from 'node:path';
import type { ClientDefinition } from '../client.ts';
import { getCodexHome } from './home.ts';
import { codexMcpDescriptor } from './mcp-descriptor.ts';

export const codex: ClientDefinition = {
  name: 'codex',
  title: 'Codex',
  installCommand: 'npm install -g @openai/codex',
  runExamples: ['run codex -- resume --last'],
  hasBinaryOption: true,
  hookTrustInstruction: "In Codex, open /hooks and trust Speculate's hooks.",
  mcp: codexMcpDescriptor,
  planLaunch: async (request) => (await import('./launch/planner.ts')).planCodexLaunch(request),
  findBubblewrapPaths: async (binary) => (await import('./binary.ts')).findBubblewrapPaths(binary),
  listShellWarnings: async () => (await import('./launch/shell-startup.ts')).listShellWarnings(),
  commands: [
    {
      name: 'app-server',
      summary: 'Run `codex app-server` with that tool',
      description:
        'A drop-in replacement for `codex app-server` on stdio. Relays the protocol, and gives each new thread the ' +
        'prefetch_verify tool, whose commands are executed speculatively.',
      run: async (...args) => (await import('./app-server/launch.ts')).runAppServer(...args),
    },
  ],

  getRecordPath: () => join(getCodexHome(), 'config.speculate.json'),
  createInstaller: async (binary) => (await import('./install/installer.ts')).createCodexInstaller(binary),
  listRegisteredRemotes: async (revert) => (await import('./install/config-file.ts')).listCodexRemotes(revert),

  transcriptName: 'Codex rollout',
  listHistoryDirectories: () => ['sessions', 'archived_sessions'].map((name) => join(getCodexHome(), name)),
  createTranscriptReader: async () => new (await import('./transcript.ts')).CodexTranscriptReader(),
};
