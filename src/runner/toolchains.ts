import { join } from 'node:path';
import type { CheckSpec } from './runner.ts';

type Environment = CheckSpec['env'];

/** What the back ends must know about one tool. A pattern for a name matches the whole name of a directory entry. */
interface Toolchain {
  /** Variables that relocate the tool's temporary files, caches or outputs. Their directories are made writable. */
  directoryVariables?: string[];
  /** Logs and self-validating caches that every run rewrites. They stay out of the read set and never conflict. */
  listUntrackedPaths?(env: Environment): string[];
  /** An empty file that is created in the overlay before the run. `programs` would create its missing directory. */
  prepopulatedFile?: { getPath(env: Environment): string; programs: RegExp };
  /** Paths whose mtime the tool records, so that updating the mtime at commit would cause a rebuild. */
  preservedMtimes?: RegExp;
  /** Paths of files that may record the mtime of any output. If a run writes one, its commit updates no mtime. */
  mtimeLogs?: RegExp;
  /** Command lines that depend on directory mtimes. Other programs stat a directory only to test its type. */
  directoryMtimeReader?: { command: RegExp; ignoredPath?: string };
  /** A rename of a directory that the tool performs only to delete the directory. The tool ignores a failed rename. */
  renameBeforeDelete?: { source: RegExp; destination: RegExp };
  /** Names of the files that mark a package root. */
  manifests?: RegExp;
  /** Names of directories that contain no project sources. */
  dependencyDirectories?: RegExp;
  /** Names of caches that the tool validates against the sources. */
  caches?: RegExp;
  /** Names of self-validating caches below a fixed parent, by the parent's path relative to a package root. */
  nestedCaches?: Record<string, RegExp>;
  /** Build output that other programs may read, and that is therefore a cache only for checks that run `program`. */
  buildDirectory?: { program: string; name: RegExp; sibling: RegExp; temporaryName?: RegExp };
  /** Cache files that the tool validates by mtime, and that are wrong if a source changed during the run. */
  mtimeCaches?: { directories: string[]; name: RegExp; recursive?: boolean };
  /** Names of the reports that tests write to a package root and never read. */
  reports?: RegExp;
}

const getNpmCachePath = (env: Environment) => env.npm_config_cache ?? join(env.HOME ?? '/', '.npm');
const getNpmUpdateMarkerPath = (env: Environment) => join(getNpmCachePath(env), '_update-notifier-last-checked');
const jsCacheDirectories = ['', 'dist', 'node_modules/.tmp'];

const toolchains: Record<string, Toolchain> = {
  system: { directoryVariables: ['HOME', 'TMPDIR', 'XDG_CACHE_HOME', 'XDG_CONFIG_HOME'] },
  coreutils: { directoryMtimeReader: { command: /^\S*?\b(stat |ls (.* )?-)/ } },
  find: { directoryMtimeReader: { command: /^\S*?\bfind .* -(\w?newer|[acm](time|min)|f?printf|ls)/ } },
  // Make stats "." at every start, in order to list the directory.
  make: { directoryMtimeReader: { command: /^\S*?\bg?make /, ignoredPath: '.' } },
  ninja: { directoryMtimeReader: { command: /^\S*?\bninja / }, mtimeLogs: /\/\.ninja_log$/ },
  junit: { reports: /^junit\.xml$/ },
  lcov: { reports: /^lcov\.info$/ },

  node: {
    listUntrackedPaths: (env) => [join(env.TMPDIR ?? '/tmp', 'node-compile-cache')],
    manifests: /^package\.json$/,
    dependencyDirectories: /^node_modules$/,
    nestedCaches: { 'node_modules/.cache': /^(@babel|ava|babel-loader|eslint|jiti|nx|nyc|prettier|turbo)$/ },
  },
  npm: {
    directoryVariables: ['npm_config_cache'],
    listUntrackedPaths: (env) => [getNpmUpdateMarkerPath(env), join(getNpmCachePath(env), '_logs')],
    // A recent marker suppresses npm's request for a newer version, with no change to the environment.
    prepopulatedFile: { getPath: getNpmUpdateMarkerPath, programs: /^np[mx]$/ },
  },
  typescript: {
    manifests: /^tsconfig\.json$/,
    caches: /^.*\.tsbuildinfo$/,
    mtimeCaches: { directories: jsCacheDirectories, name: /\.tsbuildinfo$/ },
  },
  eslint: { caches: /^\.eslintcache$/, mtimeCaches: { directories: jsCacheDirectories, name: /\.eslintcache$/ } },
  stylelint: { caches: /^\.stylelintcache$/ },
  // Vite 5 compiles its config to a file next to the source.
  vite: {
    caches: /^.+\.[cm]?[jt]s\.timestamp-\d+-\w+\.mjs$/,
    nestedCaches: { node_modules: /^\.(vite|vite-temp|vitest|vitest-cache)$/ },
  },
  istanbul: { reports: /^(coverage|\.nyc_output)$/ },
  turbo: { caches: /^\.turbo$/ },
  nx: { nestedCaches: { '.nx': /^(cache|workspace-data)$/ } },
  wireit: { mtimeLogs: /\/\.wireit\// },

  python: {
    directoryVariables: ['UV_CACHE_DIR', 'VIRTUAL_ENV'],
    manifests: /^(pyproject\.toml|setup\.(py|cfg))$/,
    dependencyDirectories: /^(site-packages|__pycache__)$/,
    caches: /^__pycache__$/,
  },
  pytest: {
    caches: /^(\.pytest_cache|pytest-cache-files-\w+|\.hypothesis|\.benchmarks)$/,
    // At the end of most runs, pytest prunes its oldest temporary directory.
    renameBeforeDelete: { source: /\/pytest-of-[^/]+\/pytest-\d+$/, destination: /\/garbage-[^/]+$/ },
  },
  'coverage.py': { reports: /^(\.coverage(\..+\.\w*\d+\.\w+)?(-journal)?|coverage\.xml|htmlcov)$/ },
  mypy: {
    caches: /^\.mypy_cache$/,
    preservedMtimes: /\/\.mypy_cache\//,
    mtimeCaches: { directories: ['.mypy_cache'], name: /\.meta\.\w+$/, recursive: true },
  },
  ruff: { caches: /^\.ruff_cache$/ },

  cargo: {
    directoryVariables: ['CARGO_HOME', 'CARGO_TARGET_DIR'],
    preservedMtimes: /\/Cargo\.lock$/,
    manifests: /^Cargo\.toml$/,
    dependencyDirectories: /^target$/,
    buildDirectory: {
      program: 'cargo',
      name: /^target$/,
      sibling: /^Cargo\.toml$/,
      temporaryName: /^target[A-Za-z\d]{6}$/,
    },
  },
  go: {
    directoryVariables: ['GOCACHE', 'GOPATH'],
    listUntrackedPaths: (env) => [join(env.XDG_CONFIG_HOME ?? join(env.HOME ?? '/', '.config'), 'go/telemetry')],
    manifests: /^go\.mod$/,
    reports: /^(coverage|cover)\.out$/,
  },
  maven: { manifests: /^pom\.xml$/, buildDirectory: { program: 'mvn', name: /^target$/, sibling: /^pom\.xml$/ } },
  gradle: {
    directoryVariables: ['GRADLE_USER_HOME'],
    manifests: /^build\.gradle(\.kts)?$/,
    buildDirectory: {
      program: 'gradle',
      name: /^(build|\.gradle|\.kotlin)$/,
      sibling: /^(build|settings)\.gradle(\.kts)?$/,
    },
  },
  dotnet: { buildDirectory: { program: 'dotnet', name: /^(bin|obj)$/, sibling: /\.(cs|fs|vb)proj$/ } },
};

type PatternColumn = { [K in keyof Toolchain]-?: Toolchain[K] extends RegExp | undefined ? K : never }[keyof Toolchain];

/** Returns the values of `column` in all rows that have one. */
export function listToolchainRules<K extends keyof Toolchain>(column: K): NonNullable<Toolchain[K]>[] {
  return Object.values(toolchains)
    .map((toolchain) => toolchain[column])
    .filter((value) => value !== undefined) as NonNullable<Toolchain[K]>[];
}

/** Returns the union of the patterns in `column`. */
export function createToolchainPattern(column: PatternColumn): RegExp {
  return new RegExp(
    listToolchainRules(column)
      .map(({ source }) => source)
      .join('|'),
  );
}
