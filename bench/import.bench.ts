// `speculate replay` on 1 GB of generated history, and the cost of reading one shell line.
import { appendFileSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { getProgramPath } from '../src/platform/package-files.ts';
import { parseShellCall } from '../src/shell/shell-call.ts';
import type { Scope } from '../test/harness/files.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { ClaudeTranscript } from '../test/harness/transcripts.ts';
import { computeQuantile, type Metric } from './measure.ts';

const historyBytes = 2 ** 30;
const printPeakMemoryModule =
  'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))';
const lines = [
  'git status --short',
  'cd packages/api && CI=1 timeout 60 pnpm --filter api test 2>&1 | tail -20',
  `cat > a.ts <<'E'\n${'export const a = 1;\n'.repeat(100)}E\nnpx tsc --noEmit`,
];

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const samples = Array.from({ length: 30_000 }, (_, round) => {
    const start = performance.now();
    parseShellCall(lines[round % lines.length] ?? '', '/code/shop');
    return performance.now() - start;
  });
  yield { name: 'reading a shell line, p99', value: computeQuantile(samples, 0.99), unit: 'ms', target: 1 };

  const { home, project, env } = createFixture(scope, { 'package.json': '{"scripts":{"test":"vitest run"}}' });
  writeHistory(join(home, '.claude/projects/shop'), project);
  const args = ['--import', printPeakMemoryModule, getProgramPath('speculate'), 'replay', '--json'];
  const { stdout, stderr, durationMs } = await execa(process.execPath, args, { env, extendEnv: false });
  const name = `1 GB of history with ${JSON.parse(stdout).checks.calls} checks`;
  yield { name: `${name}: time`, value: durationMs / 1000, unit: 's' };
  yield { name: `${name}: peak memory`, value: Number(stderr.split('\n').at(-1)) / 1024, unit: 'MB', target: 300 };
}

/** Writes one long session and sessions of about 2 MB, in equal parts. Some lines contain a screenshot. */
function writeHistory(dir: string, project: string): void {
  mkdirSync(dir, { recursive: true });
  for (let part = 0, bytes = 0; bytes < historyBytes; part++) {
    const id = part % 2 === 0 ? 'long' : `session-${part}`;
    const transcript = new ClaudeTranscript(id, project, Date.UTC(2026, 0, 1, part * 2)).addPrompt('Fix the cart.');
    for (let round = 0; round < 60; round++) {
      transcript.addCall('Read', { file_path: 'src/a.ts' }, 20, 'const a = 1;\n'.repeat(1500));
      transcript.addEditLoop(1, `npm test -- a${round % 5}.test.ts 2>&1 | tail`, '✓ adds up\n'.repeat(600));
    }
    if (part % 25 === 0) transcript.addCall('Read', { file_path: 'shot.png' }, 20, 'A'.repeat(8 * 2 ** 20));
    const text = Buffer.from(transcript.text);
    appendFileSync(join(dir, `${id}.jsonl`), text);
    bytes += text.length;
  }
}
