import { type Check, type CheckClass, checkClasses } from '../engine/operation.ts';
import { type CheckSettings, matchesAnyPattern } from '../engine/settings.ts';
import { listDirectoryNames } from '../platform/files.ts';
import {
  getNestedValue,
  hasAnyFile,
  listAncestorDirectories,
  readJsonManifest,
  readManifest,
  readTasks,
  readTomlManifest,
  toStringList,
} from './manifests.ts';
import { parseCheck } from './shell-call.ts';
import { invokesExcludedCommand } from './task-bodies.ts';

/** The conventional task names of each class, most common first. */
const taskNamesByClass: Record<CheckClass, string[]> = {
  test: ['test', 'tests', 'test:unit', 'test-unit'],
  lint: ['lint', 'check', 'lint:check', 'format:check', 'fmt-check'],
  typecheck: ['typecheck', 'type-check', 'check-types', 'check:types', 'tsc:check', 'tsc', 'test:types', 'mypy'],
  build: ['build', 'compile'],
};

const lockfilesByManager = {
  pnpm: ['pnpm-lock.yaml', 'pnpm-workspace.yaml'],
  yarn: ['yarn.lock'],
  bun: ['bun.lock', 'bun.lockb'],
  npm: ['package-lock.json'],
};

/** Returns the commands that the manifests in `dir` define. Project tasks precede the language's default commands. */
function listProjectCommands(dir: string): string[] {
  return [
    ...listTaskCommands(dir, 'mise', (name) => `mise run ${name}`),
    ...listTaskCommands(dir, 'just', (name) => `just ${name}`),
    ...listPackageCommands(dir),
    ...listTaskCommands(dir, 'make', (name) => `make ${name}`),
    ...listPythonCommands(dir),
    ...(hasAnyFile(dir, 'Cargo.toml') ? ['cargo test', 'cargo clippy', 'cargo check', 'cargo build'] : []),
    ...(hasAnyFile(dir, 'go.mod') ? ['go test ./...', 'go vet ./...', 'go build ./...'] : []),
    ...listJvmCommands(dir),
    ...(listDirectoryNames(dir).some((name) => /\.(slnx?|[cf]sproj)$/.test(name))
      ? ['dotnet test', 'dotnet build']
      : []),
  ];
}

function listTaskCommands(dir: string, runner: string, formatCommand: (name: string) => string): string[] {
  const tasks = readTasks(dir, runner);
  // `npm init` writes a placeholder test script that always fails.
  const isImplemented = (name: string) => tasks?.get(name)?.lines.every((line) => !line.includes('no test specified'));
  return Object.values(taskNamesByClass).flat().filter(isImplemented).map(formatCommand);
}

function listPackageCommands(dir: string): string[] {
  if (!hasAnyFile(dir, 'package.json')) return [];
  const manager = detectPackageManager(dir);
  // Use the form that agents type. `bun test` and `bun build` do not run the scripts of those names.
  const omitsRun = (name: string) => (manager === 'npm' ? name === 'test' : manager !== 'bun');
  const scripts = listTaskCommands(dir, manager, (name) => `${manager} ${omitsRun(name) ? '' : 'run '}${name}`);
  const hasCompiler =
    hasAnyFile(dir, 'tsconfig.json') &&
    [...listAncestorDirectories(dir)].some((ancestorDir) => hasAnyFile(ancestorDir, 'node_modules/.bin/tsc'));
  return hasCompiler ? [...scripts, `${manager === 'bun' ? 'bunx' : 'npx'} tsc --noEmit`] : scripts;
}

function detectPackageManager(dir: string): string {
  for (const ancestorDir of listAncestorDirectories(dir)) {
    const [declaredManager] = toStringList(
      getNestedValue(readJsonManifest(ancestorDir, 'package.json'), 'packageManager'),
    );
    const managers = Object.entries(lockfilesByManager);
    const match =
      managers.find(([name]) => declaredManager?.startsWith(`${name}@`)) ??
      managers.find(([, files]) => hasAnyFile(ancestorDir, ...files));
    if (match) return match[0];
  }
  return 'npm';
}

function listPythonCommands(dir: string): string[] {
  const project = readTomlManifest(dir, 'pyproject.toml');
  const requirements = ['pyproject.toml', 'setup.cfg', 'tox.ini', 'requirements.txt', 'requirements-dev.txt']
    .map((name) => readManifest(dir, name) ?? '')
    .join('\n');
  const usesTool = (tool: string, ...files: string[]) =>
    getNestedValue(project, 'tool', tool) !== undefined ||
    hasAnyFile(dir, ...files) ||
    new RegExp(`(^|["':[])${tool}\\b`, 'm').test(requirements);
  const manager = ['uv', 'poetry', 'pdm'].find((name) => hasAnyFile(dir, `${name}.lock`));
  return [
    usesTool('pytest', 'pytest.ini', 'conftest.py', 'tests/conftest.py') && 'pytest',
    usesTool('ruff', 'ruff.toml', '.ruff.toml') && 'ruff check .',
    usesTool('flake8', '.flake8') && 'flake8',
    usesTool('mypy', 'mypy.ini', '.mypy.ini') && 'mypy .',
    usesTool('pyright', 'pyrightconfig.json') && 'pyright',
  ].flatMap((command) => (command ? [manager ? `${manager} run ${command}` : command] : []));
}

function listJvmCommands(dir: string): string[] {
  if (hasAnyFile(dir, 'pom.xml')) {
    const mvn = hasAnyFile(dir, 'mvnw') ? './mvnw' : 'mvn';
    return [`${mvn} test`, `${mvn} compile`];
  }
  if (!hasAnyFile(dir, 'build.gradle', 'build.gradle.kts', 'settings.gradle', 'settings.gradle.kts')) return [];
  const gradle = hasAnyFile(dir, 'gradlew') ? './gradlew' : 'gradle';
  return [`${gradle} test`, `${gradle} build`];
}

/** Returns at most one check of each class: the pinned command, or else the first from the manifests in `dir`. */
export function resolveChecks(dir: string, settings: CheckSettings): Check[] {
  return listCandidateChecks(dir, settings).flatMap(
    (candidates) => candidates.find((check) => !isExcludedCheck(check, settings)) ?? [],
  );
}

/** Returns the candidate checks of each class, in order of preference. */
export function listCandidateChecks(dir: string, settings: CheckSettings): Check[][] {
  const manifestChecks = listProjectCommands(dir).map((text) => parseCheck(text, dir));
  return checkClasses.map((checkClass) => {
    const pin = settings.pin[checkClass];
    const candidates = pin === undefined ? manifestChecks : [parseCheck(pin, dir, checkClass)];
    return candidates.filter((check): check is Check => check?.class === checkClass);
  });
}

/** Whether `check` matches `exclude`, or its manifest script watches, serves, deploys, installs or fixes. */
export function isExcludedCheck(check: Check, { exclude }: CheckSettings): boolean {
  const matchesExclusion = [check.text, check.argv.join(' ')].some((text) => matchesAnyPattern(text, exclude));
  return matchesExclusion || invokesExcludedCommand(check.argv, check.cwd);
}
