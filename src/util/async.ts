import { setImmediate } from 'node:timers/promises';

/** Returns the result of `promise`, or `undefined` after `timeoutMs`. Does not cancel `promise`. */
export function withTimeout<T>(timeoutMs: number, promise: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, timeoutMs, undefined);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

const timeSliceMs = 8;

/** Returns a function to await in each iteration of a long loop. The function yields once per time slice. */
export function createYielder(): () => Promise<void> | undefined {
  let timeSliceEnd = performance.now() + timeSliceMs;
  return () => {
    if (performance.now() < timeSliceEnd) return undefined;
    return setImmediate().then(() => {
      timeSliceEnd = performance.now() + timeSliceMs;
    });
  };
}
