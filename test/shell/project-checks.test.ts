import { join } from 'node:path';
import { expect, test } from 'vitest';
import { type CheckSettings, defaultSettings } from '../../src/engine/settings.ts';
import { isExcludedCheck, resolveChecks } from '../../src/shell/project-checks.ts';
import { parseCheck } from '../../src/shell/shell-call.ts';
import { createTempDirectory, type Scope } from '../harness/files.ts';

type Files = Record<string, string>;
const formatPackageJson = (bodies: Files, extraFields = {}) => JSON.stringify({ scripts: bodies, ...extraFields });
const createProject = (scope: Scope, files: Files) => createTempDirectory(scope, { '.git/HEAD': '', ...files });
const resolveCommands = (dir: string, settings: Partial<CheckSettings> = {}) =>
  resolveChecks(dir, { ...defaultSettings.checks, ...settings }).map(({ text }) => text);
const defaultScripts = { test: 'vitest', lint: 'eslint .', typecheck: 'tsc --noEmit', build: 'tsc', dev: 'vite' };

test.for<[string, Files, string[]]>([
  [
    'npm',
    { 'package.json': formatPackageJson(defaultScripts) },
    ['npm test', 'npm run lint', 'npm run typecheck', 'npm run build'],
  ],
  ['bun', { 'package.json': formatPackageJson({ test: 'bun test' }), 'bun.lock': '' }, ['bun run test']],
  [
    'a declared manager',
    { 'package.json': formatPackageJson({ test: 'jest' }, { packageManager: 'yarn@4.1.0' }), 'package-lock.json': '' },
    ['yarn test'],
  ],
  ['a BOM and comments', { 'package.json': '\uFEFF{ // a\r\n"scripts": {"test": "jest",},}' }, ['npm test']],
  [
    'the npm placeholder',
    { 'package.json': formatPackageJson({ test: 'echo "Error: no test specified" && exit 1' }) },
    [],
  ],
  [
    'uv',
    { 'pyproject.toml': '[dependency-groups]\ndev = ["pytest>=8", "mypy"]\n[tool.ruff]\n', 'uv.lock': '' },
    ['uv run pytest', 'uv run ruff check .', 'uv run mypy .'],
  ],
  ['Cargo', { 'Cargo.toml': '' }, ['cargo test', 'cargo clippy', 'cargo check', 'cargo build']],
  [
    'Go with a Makefile',
    { 'go.mod': '', Makefile: 'GO := go\r\n.PHONY: test\r\ntest: ## run\r\n\t@$(GO) test ./...\r\n' },
    ['make test', 'go vet ./...', 'go build ./...'],
  ],
  ['just', { justfile: 'test *args="":\n  pytest {{args}}\n\n@lint:\n  ruff check\n' }, ['just test', 'just lint']],
  [
    'mise',
    { 'mise.toml': '[tasks]\nlint = "go vet"\n[tasks.test]\nrun = ["go test"]' },
    ['mise run test', 'mise run lint'],
  ],
  ['Maven', { 'pom.xml': '', mvnw: '' }, ['./mvnw test', './mvnw compile']],
  ['Gradle', { 'build.gradle.kts': '' }, ['gradle test', 'gradle build']],
  ['dotnet', { 'App.sln': '' }, ['dotnet test', 'dotnet build']],
  ['malformed manifests', { 'package.json': '[', 'mise.toml': '[[', 'pyproject.toml/x': '' }, []],
])('finds the checks of %s', ([, files, commands], context) => {
  expect(resolveCommands(createProject(context, files))).toEqual(commands);
});

test('a package uses the manager of its monorepo', (context) => {
  const dir = createProject(context, { 'pnpm-lock.yaml': '', 'web/package.json': formatPackageJson({ test: 'jest' }) });
  expect(resolveCommands(join(dir, 'web'))).toEqual(['pnpm test']);
});

test('a pin replaces a class and an exclusion removes a command', (context) => {
  const dir = createProject(context, { 'package.json': formatPackageJson(defaultScripts) });
  const settings = { pin: { test: './verify --fast' }, exclude: ['npm run b*', '* lint'] };
  expect(resolveCommands(dir, settings)).toEqual(['./verify --fast', 'npm run typecheck']);
});

test('a script that fixes files is skipped for the next script of its class', (context) => {
  const dir = createProject(context, {
    'package.json': formatPackageJson({ lint: 'eslint --fix .', 'lint:check': 'eslint .' }),
  });
  expect(resolveCommands(dir)).toEqual(['npm run lint:check']);
});

const monorepo = {
  'package.json': formatPackageJson({ lint: 'turbo run lint' }),
  'apps/api/package.json': formatPackageJson({ lint: 'eslint --fix .' }, { name: 'api' }),
  'apps/web/package.json': formatPackageJson({ lint: 'eslint .' }, { name: 'web' }),
};

test.for<[string, Files, boolean]>([
  ['npm test', { 'package.json': formatPackageJson({ test: 'jest --watch' }) }, true],
  ['npm test', { 'package.json': formatPackageJson({ test: 'npm run a', a: 'tsc && vitest watch' }) }, true],
  ['npm test', { 'package.json': formatPackageJson({ test: 'jest', posttest: 'git push' }) }, true],
  ['npm test', { 'package.json': formatPackageJson({ test: 'concurrently "npm:a" jest', a: 'nodemon' }) }, true],
  ['npm test', { 'package.json': formatPackageJson({ test: 'npm run a', a: 'npm test' }) }, false],
  ['npm run lint', { 'package.json': formatPackageJson({ lint: 'run-s lint:*', 'lint:js': 'prettier -w .' }) }, true],
  ['npm run build -- -w', { 'package.json': formatPackageJson({ build: 'tsc' }) }, true],
  ['npm run build', { 'package.json': formatPackageJson({ build: 'prisma generate && tsc' }) }, false],
  ['npm --prefix a test', { 'a/package.json': formatPackageJson({ test: 'jest --watch' }) }, true],
  ['npm run lint', monorepo, true],
  ['pnpm --filter api lint', monorepo, true],
  ['pnpm --filter web lint', monorepo, false],
  ['make lint', { Makefile: 'FIX = --fix\nlint: a\na:\n\truff check \\\n\t  $(FIX)\n' }, true],
  ['make', { Makefile: '.PHONY: all\nall:\n\t$(MAKE) a\na:\n\tpip install x\n' }, true],
  ['just test', { justfile: 'test: a\n  pytest\na:\n  cargo fmt\n' }, true],
  ['mise run lint', { 'mise.toml': '[tasks.lint]\ndepends = ["a"]\n[tasks.a]\nrun = "gofmt -w ."' }, true],
])('classifies %s by the tasks that it invokes (case %#)', ([text, files, isExcluded], context) => {
  const check = parseCheck(text, createProject(context, files));
  expect(check && isExcludedCheck(check, defaultSettings.checks)).toBe(isExcluded);
});
