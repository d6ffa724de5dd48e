import { join } from 'node:path';
import type { ClientDefinition } from '../client.ts';
import { claudeMcpDescriptor } from './mcp-descriptor.ts';
import { getClaudeConfigDirectory, getClaudeStatePath } from './settings.ts';

export const claude: ClientDefinition = {
  name: 'claude',
  title: 'Claude Code',
  installCommand: 'npm install -g @anthropic-ai/claude-code',
  runExamples: ['run claude', "run claude --json-report report.json -- -p 'fix the failing test'"],
  prefetchesWithClientCredentials: true,
  isolationException: "Claude Code's sandbox",
  mcp: claudeMcpDescriptor,
  planLaunch: async (request) => (await import('./launch/planner.ts')).planClaudeLaunch(request),

  getRecordPath: () => getClaudeStatePath().replace(/json$/, 'speculate.json'),
  createInstaller: async (binary) => (await import('./install/installer.ts')).createClaudeInstaller(binary),
  readServerState: async () => (await import('./registrations.ts')).readServerState(),
  listRegisteredRemotes: async (revert) => (await import('./registrations.ts')).listClaudeRemotes(revert),

  transcriptName: 'Claude Code transcript',
  listHistoryDirectories: () => [join(getClaudeConfigDirectory(), 'projects')],
  createTranscriptReader: async () => new (await import('./transcript.ts')).ClaudeTranscriptReader(),
};
