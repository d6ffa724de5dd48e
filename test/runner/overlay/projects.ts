import { existsSync, realpathSync } from 'node:fs';
import { dirname } from 'node:path';
import { getPackagePath } from '../../../src/platform/package-files.ts';
import { findToolPath } from '../../harness/tools.ts';

/** A small project for one toolchain. Its check passes, and fails after `breakingEdit` is applied. */
export interface Project {
  /** The path of the required tool, if the tool is installed. */
  toolPath: string | undefined;
  argv: string[];
  files: Record<string, string>;
  breakingEdit: Record<string, string>;
  /** Matches files whose content differs between two direct runs. */
  volatilePaths?: RegExp;
  /** Matches paths whose names differ between two direct runs. */
  randomPaths?: RegExp;
}

const findInstalledPath = (path: string) => (existsSync(path) ? realpathSync(path) : undefined);
const findSystemProgram = (name: string) =>
  findInstalledPath(`/usr/local/bin/${name}`) ?? findInstalledPath(`/usr/bin/${name}`);

export const toolScripts = {
  vitest: findInstalledPath(getPackagePath('node_modules/vitest/vitest.mjs')),
  tsc: findInstalledPath(getPackagePath('node_modules/typescript/bin/tsc')),
  eslint: findToolPath('eslint/bin/eslint.js'),
};

const createSumModule = (operator: string) => `export const sum = (a, b) => a ${operator} b;\n`;

export const javascriptProjectFiles = {
  'package.json': JSON.stringify({
    type: 'module',
    scripts: {
      test: `node '${toolScripts.vitest}' run --globals`,
      typecheck: `node '${toolScripts.tsc}' -p .`,
      lint: `node '${toolScripts.eslint}' --cache src`,
    },
  }),
  '.npmrc': 'update-notifier=false\n',
  'node_modules/.keep': '',
  'README.md': 'Sums.\n',
  'src/sum.js': createSumModule('+'),
  'src/one.ts': 'export const one: number = 1;\n',
  'src/sum.test.js': "import { sum } from './sum.js';\ntest('adds', () => expect(sum(1, 2)).toBe(3));\n",
  'eslint.config.js': "export default [{ rules: { 'no-unused-vars': 'error' } }];\n",
  'tsconfig.json': JSON.stringify({
    compilerOptions: { incremental: true, rootDir: 'src', outDir: 'out', lib: ['es5'], types: [], skipLibCheck: true },
    include: ['src'],
  }),
};

export const projects: Record<string, Project> = {
  vitest: {
    toolPath: toolScripts.vitest,
    argv: ['npm', 'test'],
    files: javascriptProjectFiles,
    breakingEdit: { 'src/sum.js': createSumModule('-') },
    volatilePaths: /results\.json$|\.vitest-secret-token$/,
    randomPaths: /\.npm\/_logs\/|^tmp\/./,
  },
  tsc: {
    toolPath: toolScripts.tsc,
    argv: ['node', `${toolScripts.tsc}`, '-p', '.'],
    files: javascriptProjectFiles,
    breakingEdit: { 'src/one.ts': "export const one: number = 'one';\n" },
  },
  eslint: {
    toolPath: toolScripts.eslint,
    argv: ['node', `${toolScripts.eslint}`, '--cache', 'src'],
    files: javascriptProjectFiles,
    breakingEdit: { 'src/sum.js': 'export const sum = (a, b) => a;\n' },
    randomPaths: /node-compile-cache/,
  },
  'node:test': {
    toolPath: dirname(process.execPath),
    argv: ['node', '--test', '--test-reporter=tap'],
    files: {
      'sum.mjs': createSumModule('+'),
      'sum.test.mjs': `import assert from 'node:assert';
        import { writeFileSync } from 'node:fs';
        import { test } from 'node:test';
        import { sum } from './sum.mjs';
        test('adds', () => { writeFileSync('last.txt', String(sum(1, 2))); assert.equal(sum(1, 2), 3); });`,
    },
    breakingEdit: { 'sum.mjs': createSumModule('-') },
  },
  pytest: {
    toolPath: findInstalledPath('/usr/lib/python3/dist-packages/pytest'),
    argv: ['/usr/bin/python3', '-m', 'pytest', '-q'],
    files: {
      'sums.py': 'def add(a, b): return a + b\n',
      'test_sums.py':
        'from sums import add\ndef test_add(): assert add(1, 2) == 3\ndef test_temp(tmp_path): (tmp_path / "f").write_text("x")\n',
    },
    breakingEdit: { 'sums.py': 'def add(a, b): return a - b - 1\n' },
    volatilePaths: /\.pyc$/,
  },
  make: {
    toolPath: findSystemProgram('make') && findSystemProgram('cc'),
    argv: ['make', 'test'],
    files: {
      Makefile: 'test: check\n\t./check\ncheck: main.o sum.o\n\t$(CC) -o $@ $^\n\tln -sf check latest\n',
      'main.c':
        '#include <stdio.h>\nint sum(int, int);\nint main() { printf("%d\\n", sum(1, 2)); return sum(1, 2) != 3; }\n',
      'sum.c': 'int sum(int a, int b) { return a + b; }\n',
    },
    breakingEdit: { 'sum.c': 'int sum(int a, int b) { return a - b; }\n' },
  },
  cargo: {
    toolPath: findSystemProgram('cc') && findSystemProgram('cargo'),
    argv: ['cargo', 'test', '--offline', '--lib'],
    files: {
      'Cargo.toml': '[package]\nname = "sums"\nversion = "0.1.0"\nedition = "2021"\n',
      'src/lib.rs': 'pub fn sum(a: i32, b: i32) -> i32 { a + b }\n#[test]\nfn adds() { assert_eq!(sum(1, 2), 3); }\n',
    },
    breakingEdit: {
      'src/lib.rs': 'pub fn sum(a: i32, b: i32) -> i32 { a - b }\n#[test]\nfn adds() { assert_eq!(sum(1, 2), 3); }\n',
    },
    volatilePaths: /\.rustc_info\.json$|\.global-cache$/,
    randomPaths: /incremental\/.+\/|\.rcgu\.o$/,
  },
  go: {
    toolPath: findSystemProgram('go'),
    argv: ['go', 'test', './...'],
    files: {
      'go.mod': 'module sums\n\ngo 1.19\n',
      'sum.go': 'package sums\n\nfunc Sum(a, b int) int { return a + b }\n',
      'sum_test.go':
        'package sums\n\nimport "testing"\n\nfunc TestSum(t *testing.T) {\n\tif Sum(1, 2) != 3 {\n\t\tt.Fatal(Sum(1, 2))\n\t}\n}\n',
    },
    breakingEdit: { 'sum.go': 'package sums\n\nfunc Sum(a, b int) int { return a - b }\n' },
    volatilePaths: /trim\.txt$/,
    randomPaths: /go-build\/\w\w\/|go\/telemetry/,
  },
};

/** Replaces the times of day, durations and duration percentages in `text`. */
export function maskTimes(text: string): string {
  return text.replace(/\d\d:\d\d:\d\d|\d+(\.\d+)? ?m?s\b|(?<=duration_ms:? )[\d.]+|\((\w+ \d+%(, )?)+\)/g, 'T');
}
