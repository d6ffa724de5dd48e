import { caseCount, createModuleFiles, formatVariant, type Project, repeatText } from './project.ts';

const ruleCount = 200;
const iterationCount = 2_500_000;

const manifest = {
  name: 'shop',
  private: true,
  type: 'module',
  scripts: { test: 'vitest run', lint: 'eslint src', typecheck: 'tsc --noEmit', build: 'tsc' },
  devDependencies: {
    '@eslint/js': '^10.0.1',
    eslint: '^10.17.0',
    prettier: '^3',
    // typescript-eslint does not support TypeScript 7.
    typescript: '~6.0.3',
    'typescript-eslint': '^8.80.0',
    vitest: '^5.1.2',
  },
};

const compilerOptions = {
  target: 'es2024',
  module: 'nodenext',
  strict: true,
  skipLibCheck: true,
  declaration: true,
  rootDir: 'src',
  outDir: 'dist',
};

const eslintConfig = `import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

export default defineConfig(js.configs.recommended, tseslint.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
});
`;

// The diagnostics are hints that depend on timings, and would count as differing results.
const vitestConfig = `import { defineConfig } from "vitest/config";

export default defineConfig({
  test: { include: ["src/**/*.test.ts"], testTimeout: 60_000, experimental: { diagnostics: false } },
});
`;

const formatRule = (index: number) => `
function rule${index}(value: number): number {
  let total = (value % 1000) + ${index};
  for (let step = 0; step < 8; step++) {
    if (total % 3 === 0) total = total / 3 + ${index};
    else total = (total * 7 + step) % 10007;
  }
  return total;
}
`;

const rules = `import { MODULUS } from "./codec.js";
${repeatText(ruleCount, formatRule)}
const rules = [
${repeatText(ruleCount, (index) => `  rule${index},\n`)}];

export function mix(value: number): number {
  return rules[value % rules.length](value) % MODULUS;
}
`;

const formatCase = (name: string, start: number, count: number) => `
test("${name}", () => {
  expect(countMismatches(${start}, ${count})).toBe(0);
});
`;

export const typescript: Project = {
  name: 'typescript',
  condaPackages: [],
  installCommand: 'npm install --ignore-scripts --no-audit --no-fund',
  versionCommand: 'npm ls --depth=0',
  createStaticFiles: () => ({
    '.gitignore': 'node_modules/\ndist/\n',
    'package.json': `${JSON.stringify(manifest, null, 2)}\n`,
    'tsconfig.json': `${JSON.stringify({ compilerOptions, include: ['src'] }, null, 2)}\n`,
    'eslint.config.js': eslintConfig,
    'vitest.config.ts': vitestConfig,
    ...createModuleFiles((module) => ({ [`src/${module}/rules.ts`]: rules })),
  }),
  createSource: (module, revision, defect) => ({
    path: `src/${module}/codec.ts`,
    text: `export const MODULUS = 1000003;

export function getKey${revision}(salt: number): ${defect === 'type' ? 'string' : 'number'} {
  return (salt + ${revision}) % MODULUS;
}

export function encode(value: number, salt: number): number {
  return (value + getKey${revision}(salt)) % MODULUS;
}

export function decode(value: number, salt: number): number {
  return (value + MODULUS ${defect === 'logic' ? '+' : '-'} getKey${revision}(salt)) % MODULUS;
}
`,
  }),
  createTest: (module, revision) => ({
    path: `src/${module}/codec.test.ts`,
    text: `import { expect, test } from "vitest";
import { decode, encode } from "./codec.js";
import { mix } from "./rules.js";

function countMismatches(start: number, count: number): number {
  let mismatches = 0;
  for (let index = start; index < start + count; index++) {
    const value = index % 1000;
    const salt = mix(index);
    if (decode(encode(value, salt), salt) !== value) mismatches++;
  }
  return mismatches;
}
${repeatText(caseCount, (index) => formatCase(`case${index}`, index, iterationCount))}${formatCase(`revision${revision}`, revision, 100)}`,
  }),
  checks: {
    test: ({ module, testNames, variant }) =>
      module
        ? `npx vitest run${formatVariant('--hookTimeout=', 10_000, variant)} src/${module}${testNames ? ` -t '${testNames.join('|')}'` : ''}`
        : `npm test${formatVariant('-- --hookTimeout=', 10_000, variant)}`,
    lint: ({ module, variant }) =>
      module
        ? `npx eslint${formatVariant('--max-warnings=', 0, variant)} src/${module}`
        : `npm run lint${formatVariant('-- --max-warnings=', 0, variant)}`,
    typecheck: ({ variant }) => `npm run typecheck${formatVariant('-- --maxNodeModuleJsDepth ', 0, variant)}`,
    build: ({ variant }) => `npm run build${formatVariant('-- --maxNodeModuleJsDepth ', 0, variant)}`,
    'format-check': ({ module, variant }) =>
      `npx prettier --check${formatVariant('--print-width=', 80, variant)} src${module ? `/${module}` : ''}`,
  },
  formatCommand: 'npx prettier --write src',
  grepPattern: 'FAIL|Tests|error',
};
