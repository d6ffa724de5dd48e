import { mkdirSync, renameSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createTempDirectory } from '../../harness/files.ts';
import {
  createOverlayFixture,
  createOverlaySpec,
  describeFiles,
  requireOverlayRunner,
  resetFixture,
  runDirectly,
} from './harness.ts';
import { runRecovery, startHost } from './host-process.ts';

const numRuns = Number(process.env.INTERLEAVINGS ?? 12);
const files = { 'src/a': '0000', 'src/b': '0000', notes: '0000', 'out/all': '', log: '' };
const checks = {
  lint: 'cat src/* ../home/settings',
  build: 'rm -rf out/parts; cp -r src out/parts; cat src/a | tee out/all; echo built >>log',
  test: 'cat out/all src/b && echo tested >>log',
};
const check = fc.constantFrom('lint', 'build', 'test');
const edit = fc.record({
  kind: fc.constant('edit' as const),
  editKind: fc.constantFrom('write', 'rename', 'preserve-mtime', 'delete'),
  path: fc.constantFrom('src/a', 'src/b', 'src/c', 'notes', 'out/all', 'out/parts/user', 'log', '../home/settings'),
  /** A random delay, so that the edit can occur at any point of a run that has just started. */
  afterMs: fc.nat(150),
});
const createCallArbitrary = <Kind extends string>(kind: Kind) => fc.record({ kind: fc.constant(kind), check });
const lookupAction = fc.record({
  kind: fc.constant('lookup' as const),
  check,
  callsBeforeKill: fc.option(fc.nat(8), { freq: 2, nil: undefined }),
});
const action = fc.oneof(
  { weight: 10, arbitrary: edit },
  { weight: 4, arbitrary: createCallArbitrary('start') },
  { weight: 4, arbitrary: createCallArbitrary('wait') },
  { weight: 3, arbitrary: lookupAction },
  { weight: 1, arbitrary: createCallArbitrary('discard') },
  { weight: 1, arbitrary: createCallArbitrary('kill') },
);
/** Each scenario starts a job and looks it up, with arbitrary actions in between. */
const scenario = fc
  .tuple(fc.array(action, { maxLength: 6, size: 'max' }), lookupAction)
  .map(([middle, last]) => [{ kind: 'start' as const, check: last.check }, ...middle, last]);

function applyEdit(path: string, editKind: string, text: string): void {
  mkdirSync(join(path, '..'), { recursive: true });
  const previousStats = statSync(path, { throwIfNoEntry: false });
  if (editKind === 'delete') rmSync(path, { force: true });
  else writeFileSync(editKind === 'rename' ? `${path}~` : path, text);
  if (editKind === 'rename') renameSync(`${path}~`, path);
  if (editKind === 'preserve-mtime' && previousStats) utimesSync(path, previousStats.atime, previousStats.mtime);
}

test('no interleaving of edits, jobs, lookups and kills serves a stale result or loses a file', {
  timeout: 20_000 * numRuns,
}, async (context) => {
  await requireOverlayRunner(context);
  // The reference fixture receives the same edits, and runs every requested check directly.
  const [fixture, reference, stateDir] = [
    createOverlayFixture(context),
    createOverlayFixture(context),
    createTempDirectory(context),
  ];
  let host = await startHost(context, stateDir);
  const counts = { served: 0, failed: 0, killed: 0, killedInCommit: 0 };

  const runCheck = async (name: keyof typeof checks, callsBeforeKill: number | undefined) => {
    const result = await host.calls.lookUp(name, callsBeforeKill).catch(async () => {
      counts.killedInCommit++;
      await runRecovery(stateDir);
      host = await startHost(context, stateDir);
      return undefined;
    });
    if (result) counts['reason' in result ? 'failed' : 'served']++;
    return result && !('reason' in result) ? result : runDirectly(fixture, createOverlaySpec(fixture, checks[name]));
  };

  const property = fc.asyncProperty(scenario, async (actions) => {
    await Promise.all(Object.keys(checks).map((name) => host.calls.discard(name)));
    await Promise.all([resetFixture(fixture, files), resetFixture(reference, files)]);
    for (const [index, step] of actions.entries()) {
      if (step.kind === 'edit') {
        await setTimeout(step.afterMs);
        for (const { worktree } of [fixture, reference])
          applyEdit(join(worktree, step.path), step.editKind, `${1000 + index}`);
      } else if (step.kind === 'start')
        await host.calls.start(step.check, createOverlaySpec(fixture, checks[step.check]));
      else if (step.kind === 'lookup') {
        const result = await runCheck(step.check, step.callsBeforeKill);
        expect(result).toEqual(await runDirectly(reference, createOverlaySpec(reference, checks[step.check])));
      } else if (step.kind === 'kill') {
        counts.killed++;
        await host.kill();
        host = await startHost(context, stateDir);
      } else await host.calls[step.kind](step.check);
      expect(describeFiles(fixture.root)).toEqual(describeFiles(reference.root));
    }
  });
  await fc.assert(property, {
    seed: Number(process.env.SEED ?? 4),
    numRuns,
    endOnFailure: true,
  });
  await context.annotate(JSON.stringify(counts));
  expect(counts.served).toBeGreaterThan(0);
});
