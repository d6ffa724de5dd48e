/** After a V8 flag changes, Node compiles its built-in modules without their cache, so startup must finish first. */
const startupDelayMs = 1000;

/**
 * Limits the heap of a long-lived process with little live data. By default V8 grows the young generation to 32 MB,
 * and the old generation to four times its live size. `shrink` also releases the memory used at startup, which slows
 * the relaying of large messages.
 */
export function limitHeapGrowth({ shrink = false } = {}): void {
  setTimeout(() => {
    const { setFlagsFromString } = process.getBuiltinModule('node:v8');
    setFlagsFromString('--semi-space-growth-factor=1 --heap-growing-percent=30');
    if (shrink) setFlagsFromString('--optimize-for-size');
  }, startupDelayMs).unref();
}
