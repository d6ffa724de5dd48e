import { openStdioUpstream } from './stdio-upstream.ts';
import type { ServerTarget, UpstreamFactory } from './upstream.ts';

/** Returns the factory for connections to `target`. Loads the HTTP transport only for a URL. */
export async function loadConnector(target: ServerTarget): Promise<UpstreamFactory> {
  if ('command' in target) return (events) => openStdioUpstream(target, events);
  const { HttpUpstream } = await import('./http-upstream.ts');
  return (events) => new HttpUpstream(target, events);
}
