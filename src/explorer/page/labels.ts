import { formatMetricKey } from '../../stats/summary.ts';
import { type StoredOperation, toMetricKey } from '../../stats/trace-format.ts';
import type { SessionListing } from '../api.ts';
import { type ItemOutcome, listItemOperations, type TimelineItem } from './timeline.ts';

const dateTimeFormat = new Intl.DateTimeFormat(undefined, {
  month: 'short',
  day: 'numeric',
  hour: 'numeric',
  minute: '2-digit',
});

export const outcomeLabels: Record<ItemOutcome, string> = {
  hit: 'Hit',
  join: 'Join',
  miss: 'Miss',
  waste: 'Wasted',
  'not-run': 'Not run',
  pending: 'Pending',
  'other-call': 'Call',
};

export function formatProjectName(workspace: string): string {
  return workspace.split(/[\\/]/).findLast(Boolean) ?? workspace;
}

export function formatSessionSubtitle({ id, client, startedAt }: SessionListing): string {
  return `${client} · ${startedAt === undefined ? `session ${id}` : dateTimeFormat.format(startedAt)}`;
}

export function formatOperationName(operation: StoredOperation): string {
  return formatMetricKey(toMetricKey(operation));
}

/** Formats a time within a session, such as 1:05, 1:05.25 or 2:01:05. */
export function formatElapsedTime(ms: number, decimals = 0): string {
  const seconds = +(ms / 1000).toFixed(decimals);
  const minutes = Math.floor(seconds / 60);
  const prefix = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, '0')}`;
  return `${prefix}:${seconds % 60 < 10 ? '0' : ''}${(seconds % 60).toFixed(decimals)}`;
}

const callKindLabels = {
  shell: 'Shell command',
  mcp: 'MCP call',
  edit: 'Edit',
  look: 'File read',
  subagent: 'Subagent',
  other: 'Other tool',
};

export function formatItemName(item: TimelineItem): string {
  return item.type === 'call' && item.call.work.length === 0
    ? callKindLabels[item.call.kind]
    : listItemOperations(item).map(formatOperationName).join(', ');
}
