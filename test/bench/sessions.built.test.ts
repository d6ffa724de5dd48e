import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { drawStretch, type EventForm, listChecks } from '../../bench/sessions/draw.ts';
import { parseLineForm } from '../../bench/sessions/line-form.ts';
import { go } from '../../bench/sessions/projects/go.ts';
import type { CallRecord, Records, SessionRecord } from '../../bench/sessions/records.ts';
import { formatReport, listDifferences, normalizeOutput } from '../../bench/sessions/report.ts';
import { createScript } from '../../bench/sessions/script.ts';
import type { Workspace } from '../../bench/sessions/workspace.ts';
import type { TraceEvent } from '../../src/replay/trace-format.ts';
import { createTempDirectory } from '../harness/files.ts';

const cost = { wallMs: 4000, cpuMs: 4000 };
const checks = { test: cost, lint: cost, typecheck: cost, build: cost, 'format-check': cost };
const fixture = { root: '/s', project: '/s/project', home: '/s/home', state: '/s/state', tmp: '/s/tmp', env: {} };
const workspace: Workspace = {
  project: go,
  fixture,
  snapshotDirectory: '',
  calibration: { versions: '', checks },
};

function mapLines(...lines: string[]): string[] {
  const events = lines.map(
    (line): EventForm => ({ type: 'line', segments: parseLineForm(line), failed: false, thinkMs: 0 }),
  );
  return createScript({ origin: '', events, history: [] }, workspace).calls.map((call) =>
    'line' in call ? call.line : '',
  );
}

test.for([
  ['pnpm test 2>&1 | tail -n 30', 'go test ./... 2>&1 | tail -30'],
  [
    'cd /a && cargo build && cargo clippy || echo "$?"',
    'cd /s/project && go build ./... && go vet ./... || echo "exit=$?"',
  ],
  [
    'cd "$W"\nexport A=1\ntimeout 9 pytest >/dev/null 2>&1',
    'ROOT=/s/project; cd "$ROOT"; export SHOP_ENV=test; timeout 600 go test ./... > /dev/null 2>&1',
  ],
  ['pytest tests/test_a.py -k refund | wc -l', "go test ./internal/billing/ -run 'case0|extra0' | wc -l"],
  ['cargo fmt && cargo fmt --check', 'gofmt -w . && gofmt -l .'],
  ['./deploy.sh; ls; npm test &', 'sh scripts/status.sh; cat README.md; sh scripts/status.sh'],
] as const)('maps the form of %s', ([recorded, expected]) => {
  expect(mapLines(recorded)).toEqual([expected]);
});

test('maps equal checks to one command and distinct checks to distinct commands', () => {
  const [first, second, third] = mapLines('npm test', 'bun test', 'npm test');
  expect(third).toBe(first);
  expect(second).not.toBe(first);
});

test('copies no recorded text into a line', () => {
  const [line] = mapLines(
    'cd MARK; A=MARK npm test -- MARK.ts $(MARK) | grep -v MARK | MARK > MARK; sed -i s/a/b/ MARK',
  );
  expect(line).toContain('go test');
  expect(line).not.toContain('MARK');
});

test('an edit within a line writes the generated file', async (context) => {
  const cwd = createTempDirectory(context, { 'NOTES.md': '' });
  const [line] = mapLines('cat >> README.md <heredoc:1a2b>\necho done');
  const { stdout } = await execa('bash', ['-c', `${line}\ncat NOTES.md`], { cwd });
  expect(stdout).toBe('---\nRevision 3');
});

test('draws the same stretch for a seed, within the limit and disjoint from its history', async (context) => {
  const events = Array.from({ length: 40 }, (_, index): TraceEvent => {
    const call = { type: 'call', at: index * 6000, tool: 'tool' } as const;
    return index % 2
      ? { ...call, kind: 'shell', ms: 4000, args: { command: `npm test -- ${index}.test.ts` } }
      : { ...call, kind: 'edit', ms: 0, args: { paths: ['a.ts'] } };
  });
  const session = { id: 'a', agent: 'codex', workspace: 'w', timed: true, events };
  const traceDirectory = createTempDirectory(context, { 'a.jsonl': `${JSON.stringify(session)}\n` });
  const options = { traceDirectory, seed: '1', maxSeconds: 25 };

  const stretch = await drawStretch(options);

  expect(await drawStretch(options)).toEqual(stretch);
  expect(stretch.events.map(({ type, thinkMs }) => [type, thinkMs])).toEqual([
    ['edit', 0],
    ['line', 6000],
    ['edit', 2000],
    ['line', 6000],
  ]);
  const identities = [...stretch.history.flat(), ...stretch.events].flatMap(listChecks).map(({ identity }) => identity);
  expect(new Set(identities).size).toBe(identities.length);
  await expect(drawStretch({ ...options, traceDirectory: join(traceDirectory, 'missing') })).rejects.toThrow(
    '--traces',
  );
});

test.for([
  ['ok  \tshop/a\t1.203s', 'ok  \tshop/a\t(cached)', true],
  ['   Compiling shop v0.1.0 (/p)\n    Finished in 1m 02s', '    Finished in 0.04s', true],
  ['4 passed in 1.20s', '3 passed in 1.20s', false],
] as const)('compares the outputs %j and %j', ([first, second, isEqual]) => {
  expect(normalizeOutput(first) === normalizeOutput(second)).toBe(isEqual);
});

function createRecord(waitsMs: number[], overrides: Partial<SessionRecord> = {}): SessionRecord {
  const calls = waitsMs.map(
    (waitMs, index): CallRecord => ({ input: '', checkCount: index, thinkMs: 0, waitMs, failed: false, output: 'ok' }),
  );
  const identity = { project: 'go', client: 'claude', sessionIndex: 0, origin: '', arm: 'plain' } as const;
  const times = { taskMs: 20_000, processMs: 22_000, machineCpuMs: 9000 };
  return { ...identity, ...times, calls, exitCodes: [0], files: { 'a.go': '1' }, jobEvents: [], ...overrides };
}

test('lists each differing result, exit code and file', () => {
  const session = createRecord([0, 0], { exitCodes: [1], files: { 'a.go': '1', 'b.go': '2' } });
  (session.calls[1] as CallRecord).output = 'FAIL';
  expect(listDifferences({ session, plain: createRecord([0, 0]) })).toEqual(['result of call 1', 'exit codes', 'b.go']);
});

test('reports measured and claimed figures against the plain arm', () => {
  const stats = { savedMs: 5000, servedCount: 1, wastedCpuMs: 1500, missReasons: { stale: 2 } };
  const speculative = createRecord([400, 2000, 4500], {
    arm: 'speculate',
    taskMs: 17_000,
    machineCpuMs: 11_000,
    stats,
  });
  const header = { version: 2, commit: '', machine: '', seed: '1', maxSeconds: 45 } as const;
  const records: Records = {
    ...header,
    calibrations: {},
    errors: [],
    sessions: [createRecord([100, 6000, 4000]), speculative],
  };
  expect(formatReport(records).replace(/ +/g, ' ')).toContain(
    '| claude | overall | speculate | 6.5 s (-35.0%) | 17.0 s (-15.0%) | 0.5 s | 1.5 s | 2.0 s | 0 | 3.5 s | 5.0 s | 1 of 3 | stale 2 |',
  );
});
