import type { CheckClass } from '../engine/operation.ts';

/** A check class, or a reason never to execute the command speculatively. `watch-or-deploy` includes servers. */
export type CommandRole = CheckClass | 'fixer' | 'generator' | 'installer' | 'watch-or-deploy';

/** Flag lists are separated by spaces. */
export interface ToolRow {
  role: CommandRole;
  /** Flags that make the tool rewrite files. */
  fixFlags?: string;
  /** Flags that make the tool keep running or wait for user input. */
  watchFlags?: string;
  /** Flags that replace `role` with the given check class. */
  roleOverride?: [flags: string, role: CheckClass];
  /** If present, the tool's operands only select tests or files, as do the values of these flags. */
  filterFlags?: string;
  /** Flags that take no value, so that a following word may be a selector. */
  booleanFlags?: string;
}

const jsTestFilters = '-t --testNamePattern --test-name-pattern --testPathPattern --testPathPatterns';
const jsTestRow: ToolRow = { role: 'test', fixFlags: '-u --update', watchFlags: '--ui', filterFlags: jsTestFilters };
const linterRow: ToolRow = { role: 'lint', filterFlags: '' };
const typeCheckerRow: ToolRow = { role: 'typecheck', watchFlags: '-w', filterFlags: '' };
const compilerRow: ToolRow = {
  role: 'build',
  watchFlags: '-w',
  fixFlags: '--init --clean',
  roleOverride: ['--noEmit', 'typecheck'],
};
const bundlerRow: ToolRow = { role: 'build', watchFlags: '-w --serve' };
const createFormatterRow = (checkFlags: string): ToolRow => ({
  role: 'fixer',
  roleOverride: [checkFlags, 'lint'],
  filterFlags: '',
});

/** Keyed by program, or by program and subcommand. Commas separate several names of one row. */
export const toolTable: Record<string, ToolRow> = {
  // JavaScript
  'vitest, vitest run, vitest related, vitest list, vitest bench': { ...jsTestRow, watchFlags: '-w --ui' },
  'jest, bun test, react-scripts test, ng test': jsTestRow,
  'mocha, ava, tap': { role: 'test', fixFlags: '-u', watchFlags: '-w', filterFlags: '-g --grep -f --fgrep' },
  'playwright test': { ...jsTestRow, watchFlags: '--ui --debug --headed', filterFlags: '-g --grep' },
  'node --test, tsx --test, deno test': { role: 'test', filterFlags: '--test-name-pattern --filter' },
  'tsc, tsgo, vue-tsc': compilerRow,
  'svelte-check, astro check, deno check, flow check, tsd, nuxi typecheck, nuxt typecheck': { role: 'typecheck' },
  'eslint, oxlint, stylelint, xo, standard, markdownlint, markdownlint-cli2, deno lint, next lint, ng lint': linterRow,
  'biome check, biome lint, biome ci, biome format': { ...linterRow, fixFlags: '--apply --apply-unsafe' },
  prettier: { ...linterRow, fixFlags: '-w' },
  'knip, publint, depcruise, dprint check': { role: 'lint' },
  'deno fmt, oxfmt': createFormatterRow('--check'),
  'vite build, next build, nuxt build, astro build, ng build, nest build, react-scripts build, bun build': bundlerRow,
  'webpack, rollup, esbuild, tsup, tsdown, parcel build': bundlerRow,
  // Python
  pytest: {
    role: 'test',
    watchFlags: '-f --looponfail --pdb --trace',
    filterFlags: '-k --deselect',
    booleanFlags: '-v -vv -q -qq -x -s -xvs --no-header',
  },
  'unittest, manage.py test': { role: 'test', filterFlags: '-k', booleanFlags: '-v -q' },
  'tox, nox, hatch test': { role: 'test' },
  'mypy, pyright, basedpyright, ty check, pyrefly check': typeCheckerRow,
  'ruff check': { ...linterRow, fixFlags: '--fix-only --add-noqa', watchFlags: '-w' },
  'flake8, pylint, pyflakes, pycodestyle, bandit': linterRow,
  'ruff format, black, isort': createFormatterRow('--check --check-only --diff'),
  'py_compile, compileall, uv build, poetry build': { role: 'build' },
  // Go
  'go test': {
    role: 'test',
    fixFlags: '-update',
    watchFlags: '-fuzz',
    filterFlags: '-run -skip',
    booleanFlags: '-v -race -short -cover -failfast',
  },
  gotestsum: { role: 'test', filterFlags: '-run' },
  'go vet, staticcheck, golangci-lint run': { ...linterRow, fixFlags: '-fix' },
  'gofmt, gofumpt, goimports': { ...linterRow, fixFlags: '-w', booleanFlags: '-l -s -d' },
  'go build': { role: 'build', filterFlags: '' },
  // Rust
  'cargo test, cargo t, cargo nextest run': {
    role: 'test',
    filterFlags: '--test -p --package --skip -E',
    booleanFlags: '-q --lib --release --workspace --all-targets --all-features --nocapture --exact',
  },
  'cargo check, cargo c': { role: 'typecheck', filterFlags: '-p --package' },
  'cargo clippy': { role: 'lint', filterFlags: '-p --package' },
  'cargo fmt, rustfmt': createFormatterRow('--check'),
  'cargo build, cargo b, cargo doc': { role: 'build', watchFlags: '--open' },
  // .NET
  'dotnet test': { role: 'test', filterFlags: '--filter', booleanFlags: '--no-build --no-restore' },
  'dotnet build, dotnet msbuild': { role: 'build' },
  'dotnet format': createFormatterRow('--verify-no-changes'),
  // Others
  'rspec, rails test, phpunit, pest, mix test, swift test, dart test, flutter test, bats': {
    role: 'test',
    filterFlags: '--filter',
  },
  'ctest, bazel test, zig test, meson test': { role: 'test' },
  rubocop: { ...linterRow, fixFlags: '-a -A --autocorrect --autocorrect-all' },
  'shellcheck, actionlint, yamllint, hadolint, mix credo, buf lint': linterRow,
  'phpstan, dart analyze, flutter analyze': { role: 'typecheck' },
  'cmake --build, ninja, swift build, zig build, mix compile, bazel build': { role: 'build' },

  // Installs
  [`npm install, npm i, npm ci, npm uninstall, npm update, npm dedupe, pnpm install, pnpm i, pnpm add, pnpm remove,
    pnpm update, pnpm up, pnpm dedupe, yarn install, yarn add, yarn remove, yarn upgrade, yarn up, bun install, bun i,
    bun add, bun remove, bun update, pip install, pip uninstall, uv sync, uv add, uv remove, uv lock, uv pip install,
    poetry install, poetry add, poetry lock, go get, go mod tidy, go mod vendor, go install,
    cargo install, mise install, cargo add, cargo remove, cargo update,
    dotnet add, dotnet restore, bundle install, composer install, composer update`]: { role: 'installer' },
  // Generators and fixers
  'go generate, prisma generate, buf generate': { role: 'generator' },
  'go fmt, go fix, golangci-lint fmt, cargo fix, dprint fmt, pre-commit run, lint-staged': {
    role: 'fixer',
  },
  // Watchers, servers and deployments
  [`vitest watch, vitest dev, vitest init, vite, next dev, next start, nuxt dev, astro dev, ng serve, webpack serve,
    webpack watch, webpack-dev-server, tsx watch, nodemon, chokidar, watchexec, entr, ptw, pytest-watch, cargo watch,
    dotnet watch, serve, http-server, http.server, uvicorn, cypress open, storybook dev, npm publish,
    pnpm publish, yarn publish, bun publish, cargo publish, uv publish, poetry publish, twine upload, changeset publish,
    semantic-release, gh-pages, gh release, git push, docker push, vercel, netlify deploy, wrangler deploy, wrangler dev,
    firebase deploy, fly deploy, cdk deploy, serverless deploy, terraform apply, kubectl apply, helm upgrade, aws s3,
    scp, ssh, sudo`]: { role: 'watch-or-deploy' },
};
