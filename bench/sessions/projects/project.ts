import type { CheckClass } from '../../../src/engine/operation.ts';

export const moduleNames = ['billing', 'catalog', 'orders', 'shipping'] as const;
export type ModuleName = (typeof moduleNames)[number];
/** The number of CPU-bound test cases in each module. */
export const caseCount = 3;

/** A formatter's check mode is in the class `lint`, but takes a fraction of a linter's time. */
export type CheckKind = CheckClass | 'format-check';
/** `logic` fails the module's tests. `type` fails compilation or the type check. */
export type Defect = 'logic' | 'type';

export interface SourceFile {
  path: string;
  text: string;
}

export interface CheckOptions {
  module?: ModuleName;
  /** Test names in `module`, of which any may match. */
  testNames?: string[];
  /** Above 0, adds a flag that does not affect the result, so that distinct recorded commands stay distinct. */
  variant?: number;
}

export type CheckCommand = (options: CheckOptions) => string;

/** A generated project. Each module has a small codec that is edited, a large file of rules, and tests. */
export interface Project {
  name: string;
  condaPackages: string[];
  /** Installs dependencies into the project directory. */
  installCommand?: string;
  versionCommand: string;
  /** Every file except those of `createSource` and `createTest`. */
  createStaticFiles(): Record<string, string>;
  createSource(module: ModuleName, revision: number, defect?: Defect): SourceFile;
  createTest(module: ModuleName, revision: number): SourceFile;
  checks: Record<CheckKind, CheckCommand>;
  formatCommand: string;
  /** An extended regular expression for the summary and error lines of the checks. */
  grepPattern: string;
}

/** Concatenates `format(index)` for each index below `count`. */
export function repeatText(count: number, format: (index: number) => string, separator = ''): string {
  return Array.from({ length: count }, (_, index) => format(index)).join(separator);
}

/** Merges the files that `createFiles` returns for each module. */
export function createModuleFiles(createFiles: (module: ModuleName) => Record<string, string>): Record<string, string> {
  return Object.assign({}, ...moduleNames.map(createFiles));
}

/** Returns ` FLAG` followed by `base + variant`, or an empty string for the default variant. */
export function formatVariant(flag: string, base: number, variant = 0): string {
  return variant > 0 ? ` ${flag}${base + variant}` : '';
}
