// Lenient accessors for the clients' formats, which are undocumented and change between releases.

export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function toObject(value: unknown): JsonObject {
  return isObject(value) ? value : {};
}

export function toArray(value: Json | undefined): Json[] {
  return Array.isArray(value) ? value : [];
}

export function asString(value: Json | undefined): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

export function asNumber(value: Json | undefined): number | undefined {
  return typeof value === 'number' && Number.isFinite(value) ? value : undefined;
}

export function parseTimestamp(value: Json | undefined): number | undefined {
  return asNumber(Date.parse(asString(value) ?? ''));
}

/** Returns the text of `content`, which is a string or a list of content blocks. */
export function extractText(content: Json | undefined): string {
  const blocks = toArray(content).flatMap((block) => asString(toObject(block).text) ?? []);
  return asString(content) ?? blocks.join('\n');
}

export function parseJson(text: string | undefined): unknown {
  try {
    return JSON.parse(text ?? '');
  } catch {
    return undefined;
  }
}

/** The maximum number of nested arrays and objects in tool arguments or a tool result, the outermost included. */
export const maxJsonDepth = 64;

/** Whether `value` nests deeper than `remainingDepth`. A recursive traversal of such a value can overflow the stack. */
export function isTooDeep(value: unknown, remainingDepth = maxJsonDepth): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return remainingDepth === 0 || Object.values(value).some((child) => isTooDeep(child, remainingDepth - 1));
}
