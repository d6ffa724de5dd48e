// These prefixes are stored. The keys that begin with them end in JSON, which the read predictor parses.
export const templateKeyPrefix = 'template\t';
export const constantKeyPrefix = 'read value\t';

/** Whether the predictors can load a stored row with this key. */
export function isValidRowKey(key: string): boolean {
  try {
    if (key.startsWith(constantKeyPrefix)) JSON.parse(key.slice(key.indexOf('\t', constantKeyPrefix.length) + 1));
    if (!key.startsWith(templateKeyPrefix)) return true;
    const { tool, args, lead } = JSON.parse(key.slice(templateKeyPrefix.length));
    const isArgument = ([name, binding]: [unknown, { from?: unknown }]) =>
      typeof name === 'string' && typeof binding.from === 'string';
    return typeof tool === 'string' && args.every(isArgument) && (lead === undefined || Number.isInteger(lead));
  } catch {
    return false;
  }
}
