import type { TestContext } from 'vitest';
import which from 'which';

/** Returns `tool`, or skips the test if `tool` is missing. In CI the test fails instead. */
export function requireTool<T>(context: TestContext, toolName: string, tool: T | undefined | null | false): T {
  if (tool) return tool;
  if (process.env.CI) throw new Error(`CI lacks ${toolName}`);
  return context.skip(`needs ${toolName}`);
}

/** Returns the path of the program `name` on PATH. */
export function requireProgram(context: TestContext, name: string): string {
  return requireTool(context, name, which.sync(name, { nothrow: true }));
}
