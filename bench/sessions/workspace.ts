// Installs a project's toolchain, warms its build caches once, and restores that snapshot for every session.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { execa } from 'execa';
import which from 'which';
import { writeFiles } from '../../test/harness/files.ts';
import type { Fixture } from '../../test/harness/fixture.ts';
import { type CheckKind, moduleNames, type Project } from './projects/project.ts';

/** The revision of every file in a snapshot. Edits use higher ones. */
export const baseRevision = 2;

const toolCaches = ['node_modules', 'target', '__pycache__', '.mypy_cache', '.pytest_cache', '.ruff_cache'];

export interface Calibration {
  versions: string;
  /** The cost of each whole-project check after an edit to one module. */
  checks: Record<CheckKind, { wallMs: number; cpuMs: number }>;
}

export interface Workspace {
  project: Project;
  fixture: Fixture;
  snapshotDirectory: string;
  calibration: Calibration;
}

export async function prepareWorkspace(project: Project, cacheDirectory: string): Promise<Workspace> {
  const fixture = describeStage(project, await installToolchain(project, cacheDirectory));
  const files = createFiles(project);
  const commands = Object.values(project.checks).map((formatCommand) => formatCommand({}));
  const fingerprint = computeDigest(JSON.stringify([files, commands, fixture]));
  const snapshotDirectory = join(cacheDirectory, `snapshot-${project.name}`);
  const manifestPath = `${snapshotDirectory}.json`;
  const manifest = existsSync(manifestPath) ? JSON.parse(readFileSync(manifestPath, 'utf8')) : {};
  if (manifest.fingerprint === fingerprint) {
    return { project, fixture, snapshotDirectory, calibration: manifest.calibration };
  }

  console.error(`Generating the ${project.name} project and warming its build caches.`);
  for (const path of [manifestPath, snapshotDirectory, fixture.root]) rmSync(path, { recursive: true, force: true });
  mkdirSync(fixture.root, { mode: 0o700 });
  for (const path of [join(fixture.home, '.cache'), join(fixture.home, '.cargo'), fixture.state, fixture.tmp]) {
    mkdirSync(path, { recursive: true });
  }
  writeFiles(fixture.project, files);
  // The user's own environment holds the registry settings.
  if (project.installCommand) await execa(project.installCommand, { shell: true, cwd: fixture.project });
  const calibration = await warmCaches(project, fixture);
  await runShell(
    fixture,
    'git init -q && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm init',
  );
  await execa('cp', ['-a', fixture.root, snapshotDirectory]);
  rmSync(fixture.root, { recursive: true });
  writeFileSync(manifestPath, JSON.stringify({ fingerprint, calibration }));
  return { project, fixture, snapshotDirectory, calibration };
}

/** Runs `action` in a fresh copy of the snapshot. */
export async function withRestoredStage<T>({ fixture, snapshotDirectory }: Workspace, action: () => Promise<T>) {
  const removeStage = () => rmSync(fixture.root, { recursive: true, force: true, maxRetries: 5 });
  removeStage();
  mkdirSync(fixture.root, { mode: 0o700 });
  try {
    await execa('cp', ['-a', `${snapshotDirectory}/.`, fixture.root]);
    // Otherwise the copy is written back during the measurement.
    await execa('sync');
    return await action();
  } finally {
    removeStage();
  }
}

/** Maps each file of the project to its digest. Includes ignored build outputs, and excludes tool caches. */
export async function digestFiles(fixture: Fixture): Promise<Record<string, string>> {
  const { stdout } = await runShell(fixture, `git ls-files -co ${toolCaches.map((name) => `-x ${name}`).join(' ')}`);
  const paths = stdout.split('\n').filter((path) => existsSync(join(fixture.project, path)));
  return Object.fromEntries(paths.map((path) => [path, computeDigest(readFileSync(join(fixture.project, path)))]));
}

/** Returns the directories to put on PATH. */
async function installToolchain({ name, condaPackages }: Project, cacheDirectory: string): Promise<string[]> {
  mkdirSync(cacheDirectory, { recursive: true });
  if (condaPackages.length === 0) return [];
  const prefix = join(cacheDirectory, `conda-${name}`);
  const markerPath = `${prefix}.installed`;
  if (!existsSync(markerPath) || readFileSync(markerPath, 'utf8') !== condaPackages.join(' ')) {
    if (!which.sync('micromamba', { nothrow: true })) {
      throw new Error(`micromamba is not on PATH. The ${name} project needs it to install its toolchain.`);
    }
    console.error(`Installing ${condaPackages.join(', ')} into ${prefix}.`);
    rmSync(prefix, { recursive: true, force: true });
    await execa('micromamba', ['create', '-y', '-q', '-p', prefix, '-c', 'conda-forge', ...condaPackages]);
    writeFileSync(markerPath, condaPackages.join(' '));
  }
  return [join(prefix, 'bin')];
}

/** Build caches are keyed by absolute paths, so every session of a project uses the same directory. */
function describeStage({ name }: Project, toolchainPath: string[]): Fixture {
  const root = join(tmpdir(), `speculate-bench-${name}`);
  const [home, state, tmp] = [join(root, 'home'), join(root, 'state'), join(root, 'tmp')];
  const env = {
    PATH: [...toolchainPath, dirname(process.execPath), '/usr/bin', '/bin'].join(delimiter),
    HOME: home,
    TMPDIR: tmp,
    SPECULATE_STATE_DIR: state,
    LANG: 'C.UTF-8',
    npm_config_update_notifier: 'false',
  };
  return { root, project: join(root, 'project'), home, state, tmp, env };
}

function createFiles(project: Project): Record<string, string> {
  const editable = moduleNames.flatMap((module) => [
    project.createSource(module, baseRevision),
    project.createTest(module, baseRevision),
  ]);
  return {
    'README.md': '# Shop\n',
    'scripts/status.sh': 'echo ready\n',
    ...project.createStaticFiles(),
    ...Object.fromEntries(editable.map(({ path, text }) => [path, text])),
  };
}

/** Runs every check on the previous revision of one module, then times it on the base revision. */
async function warmCaches(project: Project, fixture: Fixture): Promise<Calibration> {
  const commands = Object.entries(project.checks).map(([kind, formatCommand]) => [kind, formatCommand({})] as const);
  const costs = new Map<string, { wallMs: number; cpuMs: number }>();
  for (const revision of [baseRevision - 1, baseRevision]) {
    const { path, text } = project.createSource(moduleNames[0], revision);
    writeFiles(fixture.project, { [path]: text });
    // Tests come last, because they also do the work of a build.
    for (const command of new Set(commands.map(([, command]) => command).reverse())) {
      const { stderr, durationMs } = await runShell(fixture, `TIMEFORMAT='%U %S'; time ${command} 2>&1`);
      const [user = 0, system = 0] = stderr.split(' ').map(Number);
      costs.set(command, { wallMs: Math.round(durationMs), cpuMs: Math.round((user + system) * 1000) });
    }
  }
  const checks = Object.fromEntries(commands.map(([kind, command]) => [kind, costs.get(command)]));
  const { stdout: versions } = await runShell(fixture, project.versionCommand);
  return { versions, checks: checks as Calibration['checks'] };
}

function runShell({ project, env }: Fixture, line: string) {
  return execa('bash', ['-c', line], { cwd: project, env, extendEnv: false, stdin: 'ignore' });
}

function computeDigest(content: string | Buffer): string {
  return createHash('sha256').update(content).digest('hex').slice(0, 12);
}
