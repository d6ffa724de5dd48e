import { loadSettings } from '../../config/config.ts';
import { getStateDirectory } from '../../config/paths.ts';
import { clearStoredData, describeStoredData, type StoredData } from '../../stats/stored-data.ts';
import { UserError } from '../../util/errors.ts';
import { formatBytes, formatCount, formatTime } from '../../util/format.ts';
import { formatTable, printJson, printWarning, sanitizeText } from '../output.ts';

interface MemoryFlags {
  json?: boolean;
  all?: boolean;
  config?: string;
}

const maxPatternRows = 10;

export async function runMemory({ json, config }: MemoryFlags): Promise<void> {
  const storedData = describeStoredData(await loadSettings(config));
  for (const message of storedData.problems) printWarning(message);
  if (json) printJson(storedData);
  else console.log(formatStoredData(storedData));
}

export async function runMemoryClear({ json, all, config }: MemoryFlags): Promise<void> {
  if (!all && config === undefined) throw new UserError('Specify what to clear: --all, or --config PATH.');
  const settings = await loadSettings(config);
  const [path, removed] = [getStateDirectory(settings), await clearStoredData(settings)];
  const text = `Removed ${formatCount(removed, 'file')} of model state, usage and traces from ${path}.
Logins, grants and setup are kept. Sessions that are running now record no more usage or traces.`;
  console.log(json ? JSON.stringify({ path, removed }) : text);
}

function formatStoredData({ path, bytes, learning, usage, traces, learned, limits }: StoredData): string {
  if (bytes === 0) return `Nothing is stored in ${path} yet. Sessions under \`speculate run\` or \`wrap\` fill it.`;
  const retention = formatCount(limits.retentionDays, 'day');
  const createRow = (name: string, category: StoredData['usage'], limit: string) => {
    const savedAt = category.savedAt ? formatTime(Date.parse(category.savedAt)) : 'never';
    return [name, limit, savedAt, category.files, formatBytes(category.bytes)];
  };
  const rows = [
    createRow('Model state', learning, `${formatBytes(limits.learningBytes)}, ${retention} unused`),
    createRow('Usage', usage, 'kept until cleared'),
    createRow('Traces', traces, `${formatBytes(limits.traceBytes)}, ${retention}, ${limits.traces} files`),
  ];
  const header = ['', 'limits', 'last saved', 'files', 'size'];
  return [`Stored in ${path}`, formatTable(header, rows, 3), ...learned.map(formatPatterns)].join('\n\n');
}

function formatPatterns({ kind, name, bytes, savedAt, patterns }: StoredData['learned'][number]): string {
  const lines = patterns
    .slice(0, maxPatternRows)
    .map(({ pattern, evidence }) => `${String(evidence).padStart(6)}×  ${pattern}`);
  if (patterns.length === 0) lines.push('  No pattern has repeated yet.');
  if (patterns.length > maxPatternRows)
    lines.push(`  and ${patterns.length - maxPatternRows} more, which --json lists`);
  const title = `${kind} ${name} (${formatBytes(bytes)}, saved ${formatTime(Date.parse(savedAt))})`;
  return [title, ...lines].map(sanitizeText).join('\n');
}
