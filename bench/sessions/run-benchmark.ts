import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { getProgramPath } from '../../src/platform/package-files.ts';
import type { Scope } from '../../test/harness/files.ts';
import { createEditLoop, drawStretch } from './draw.ts';
import { projects } from './projects/index.ts';
import type { Arm, Client, Records } from './records.ts';
import { runScriptedSession } from './run-session.ts';
import { createScript } from './script.ts';
import { buildSpexProgram } from './spex-build.ts';
import { prepareWorkspace, type Workspace, withRestoredStage } from './workspace.ts';

const traceSets = ['recent', 'coding'];

export interface BenchmarkOptions {
  /** Unset, every session is the synthetic edit loop. */
  tracesDirectory?: string;
  cacheDirectory: string;
  recordsPath: string;
  seed: string;
  /** For each project and client. */
  sessionCount: number;
  maxSeconds: number;
  projectNames: readonly string[];
  clients: readonly Client[];
  arms: readonly Arm[];
}

/** Runs one session at a time, and rewrites the records file after each. */
export async function runBenchmark(options: BenchmarkOptions): Promise<Records> {
  const { tracesDirectory, cacheDirectory, seed, maxSeconds, arms } = options;
  const selectedProjects = projects.filter(({ name }) => options.projectNames.includes(name));
  const draws = [];
  for (let sessionIndex = 0; sessionIndex < options.sessionCount; sessionIndex++) {
    for (const project of selectedProjects) {
      // A project's draws do not depend on which other projects are selected.
      const traceSet = traceSets[(projects.indexOf(project) + sessionIndex) % traceSets.length] as string;
      const drawSeed = `${seed} ${project.name} ${sessionIndex}`;
      const stretch = tracesDirectory
        ? await drawStretch({ traceDirectory: join(tracesDirectory, traceSet), maxSeconds, seed: drawSeed })
        : createEditLoop();
      draws.push({ project: project.name, sessionIndex, stretch });
    }
  }
  const workspaces = new Map<string, Workspace>();
  for (const project of selectedProjects) workspaces.set(project.name, await prepareWorkspace(project, cacheDirectory));
  const programPaths: Record<Arm, string | undefined> = {
    plain: undefined,
    speculate: getProgramPath('speculate'),
    spex: arms.includes('spex') ? await buildSpexProgram(cacheDirectory) : undefined,
  };

  const records: Records = {
    version: 2,
    commit: execFileSync('git', ['describe', '--always', '--dirty'], { encoding: 'utf8' }).trim(),
    machine: `${cpus().length} cores of ${cpus()[0]?.model}, Node ${process.version}`,
    seed,
    maxSeconds,
    calibrations: Object.fromEntries([...workspaces].map(([name, { calibration }]) => [name, calibration])),
    sessions: [],
    errors: [],
  };
  for (const [drawIndex, { project, sessionIndex, stretch }] of draws.entries()) {
    const workspace = workspaces.get(project) as Workspace;
    const script = createScript(stretch, workspace);
    // The order of the arms rotates, so that no arm always runs first.
    const offset = (drawIndex + sessionIndex) % arms.length;
    for (const client of options.clients) {
      for (const arm of [...arms.slice(offset), ...arms.slice(0, offset)]) {
        const title = `${client} ${project} ${sessionIndex} ${arm}`;
        const plan = { fixture: workspace.fixture, script, client, arm, programPath: programPaths[arm] };
        try {
          const measured = await withRestoredStage(workspace, () =>
            withScope((scope) => runScriptedSession(scope, plan)),
          );
          records.sessions.push({ project, client, sessionIndex, origin: stretch.origin, arm, ...measured });
          console.error(`${title}: ${(measured.taskMs / 1000).toFixed(1)} s`);
        } catch (error) {
          records.errors.push(`${title} failed: ${error}`);
          console.error(records.errors.at(-1));
        }
        writeFileSync(options.recordsPath, `${JSON.stringify(records, null, 2)}\n`);
      }
    }
  }
  return records;
}

/** Runs the cleanup callbacks that `action` registers, in reverse order, when it ends. */
export async function withScope<T>(action: (scope: Scope) => Promise<T>): Promise<T> {
  await using cleanups = new AsyncDisposableStack();
  return await action({ onTestFinished: (cleanup) => cleanups.defer(cleanup) });
}
