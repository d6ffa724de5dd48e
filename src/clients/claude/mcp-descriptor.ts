import type { McpClientDescriptor } from '../../mcp/client-descriptor.ts';

export const claudeMcpDescriptor: McpClientDescriptor = {
  sessionPrefix: 'claude',
  // Claude Code sets the project directory for its MCP servers, but not for processes that the agent's shell starts.
  sessionVariables: { id: 'CLAUDE_CODE_SESSION_ID', marker: 'CLAUDE_PROJECT_DIR' },
  perCallMetaKeys: ['claudecode/toolUseId'],
};
