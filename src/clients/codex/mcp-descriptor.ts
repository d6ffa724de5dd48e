import type { McpClientDescriptor } from '../../mcp/client-descriptor.ts';

export const codexMcpDescriptor: McpClientDescriptor = {
  sessionPrefix: 'codex',
  sessionMetaKeys: { id: 'sessionId', marker: 'x-codex-turn-metadata' },
  perCallMetaKeys: ['callId', 'threadId', 'sessionId', 'windowId', 'itemId', 'x-codex-turn-metadata'],
};
