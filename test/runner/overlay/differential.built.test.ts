import { lutimesSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeFiles } from '../../harness/files.ts';
import { requireTool } from '../../harness/requirements.ts';
import {
  createOverlaySpec,
  describeFiles,
  lookUp,
  requireOverlayHarness,
  resetFixture,
  runDirectly,
  type ServedOutput,
} from './harness.ts';
import { maskTimes, projects } from './projects.ts';

test.for(Object.entries(projects))(
  '%s produces the same output, exit code and files as a direct run',
  async ([name, project], context) => {
    requireTool(context, name, project.toolPath);
    const { fixture, runToCompletion } = await requireOverlayHarness(context);
    const listFiles = () =>
      Object.entries(describeFiles(fixture.root, project.volatilePaths)).filter(
        ([path]) => !project.randomPaths?.test(path),
      );

    /** Runs the check with a cold cache, where it passes, and again after the breaking edit. */
    const runScenario = async (run: () => Promise<ServedOutput>) => {
      await resetFixture(fixture, project.files);
      // Caches record the mtimes of their sources.
      const setMtimes = (names: string[], time: number) =>
        names.map((path) => lutimesSync(join(fixture.worktree, path), time, time));
      setMtimes(Object.keys(project.files), 1e9);
      const cold = { ...(await run()), files: listFiles() };
      writeFiles(fixture.worktree, project.breakingEdit);
      setMtimes(Object.keys(project.breakingEdit), 4e9);
      const warm = { ...(await run()), files: listFiles() };
      return [cold, warm].map((step) => ({
        ...step,
        text: maskTimes(step.text).replace(/\d[\d.e+]* s in the future/, ''),
      }));
    };

    const expected = await runScenario(() => runDirectly(fixture, createOverlaySpec(fixture, project.argv)));
    expect(
      expected.map(({ exitCode }) => exitCode === 0),
      expected[0]?.text,
    ).toEqual([true, false]);
    const actual = await runScenario(async () => {
      const before = describeFiles(fixture.root);
      const run = await runToCompletion(project.argv);
      expect(describeFiles(fixture.root)).toEqual(before);
      const served = await lookUp(run);
      return 'reason' in served ? expect.unreachable(JSON.stringify(served)) : served;
    });
    expect(actual).toEqual(expected);
  },
);

test('a committed build leaves nothing to rebuild', async (context) => {
  const { toolPath, files } = projects.make ?? expect.unreachable();
  requireTool(context, 'make', toolPath);
  const { fixture, runToCompletion } = await requireOverlayHarness(context, files);
  await lookUp(await runToCompletion(['make', 'check']));
  expect(await runDirectly(fixture, createOverlaySpec(fixture, ['make', '-q', 'check']))).toEqual({
    exitCode: 0,
    text: '',
  });
});

test('the command has the same directory, user, environment, signal dispositions, descriptors and umask as a direct run', async (context) => {
  const { fixture, runToCompletion } = await requireOverlayHarness(context);
  const env = { ...fixture.env, 'odd-name': 'a\'b"\n$c \\', EMPTY: '' };
  const argv = [
    'node',
    '-p',
    'JSON.stringify([process.cwd(), process.getuid(), process.env, process.argv])',
    'a b',
    '',
  ];
  expect(await lookUp(await runToCompletion(argv, { env }))).toEqual(
    await runDirectly(fixture, createOverlaySpec(fixture, argv, { env })),
  );
  const inheritedStateScript = 'grep ^Sig[IB] /proc/self/status; ls /proc/self/fd';
  expect(await lookUp(await runToCompletion(inheritedStateScript))).toEqual(
    await runDirectly(fixture, createOverlaySpec(fixture, inheritedStateScript)),
  );
  expect(await lookUp(await runToCompletion('umask; exit 3', { umask: 0o27 }))).toEqual({
    exitCode: 3,
    text: '0027\n',
  });
});
