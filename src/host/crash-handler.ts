const crashHandlers = new Set<() => Promise<void>>();

/**
 * Calls `handler` after an uncaught exception or an unhandled rejection, and keeps the process alive, because the
 * process may also relay the agent's MCP calls. Returns a function that unregisters `handler`.
 */
export function onCrash(handler: () => Promise<void>): () => void {
  if (crashHandlers.size === 0) process.on('uncaughtException', disableSpeculation);
  crashHandlers.add(handler);
  return () => {
    crashHandlers.delete(handler);
    if (crashHandlers.size === 0) process.off('uncaughtException', disableSpeculation);
  };
}

export function reportInternalError(error: unknown): void {
  console.error('speculate: speculation is disabled after an internal error.', error);
}

/** The origin of `error` is unknown, so every host in this process may have inconsistent state. */
function disableSpeculation(error: unknown): void {
  reportInternalError(error);
  for (const handler of crashHandlers) handler().catch(() => {});
}
