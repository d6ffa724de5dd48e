// Runs the official conformance suite.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import type { TestContext } from 'vitest';
import { createTempDirectory } from '../harness/files.ts';
import { createFixture } from '../harness/fixture.ts';
import { requireTool } from '../harness/requirements.ts';
import { findToolPath } from '../harness/tools.ts';

export interface ScenarioScore {
  passedCount: number;
  /** The ids of the checks that failed or warned. */
  failedCheckIds: string[];
  /** The suite's messages for those checks. */
  errorMessages: string[];
}

interface ConformanceCheck {
  id: string;
  status: 'SUCCESS' | 'FAILURE' | 'WARNING' | 'SKIPPED' | 'INFO';
  errorMessage?: string;
}

/** Runs `conformance <args>`, and returns the score of each scenario that ran. */
export async function runSuite(context: TestContext, args: readonly string[]): Promise<Record<string, ScenarioScore>> {
  const suite = requireTool(
    context,
    'the conformance suite',
    findToolPath('@modelcontextprotocol/conformance/dist/index.js'),
  );
  const outputDirectory = createTempDirectory(context);
  const { project: cwd, env } = createFixture(context);
  const options = { cwd, env, extendEnv: false, reject: false, all: true, cancelSignal: context.signal };
  const { all } = await execa(process.execPath, [suite, ...args, '--output-dir', outputDirectory], options);
  const files = readdirSync(outputDirectory, { recursive: true, encoding: 'utf8' }).filter((path) =>
    path.endsWith('checks.json'),
  );
  if (files.length === 0) throw new Error(`The suite ran no scenario:\n${all}`);
  return Object.fromEntries(
    files.map((path) => [parseScenarioName(path, args), readScore(join(outputDirectory, path))]),
  );
}

/** Returns the ids of the failed checks, by scenario. */
export function listFailures(scores: Record<string, ScenarioScore>): Record<string, string[]> {
  return Object.fromEntries(
    Object.entries(scores).flatMap(([name, { failedCheckIds }]) =>
      failedCheckIds.length > 0 ? [[name, failedCheckIds]] : [],
    ),
  );
}

function parseScenarioName(path: string, [role]: readonly string[]): string {
  return path.replace(/-\d{4}-\d\d-\d\dT.*/, '').slice(role === 'server' ? 'server-'.length : 0);
}

function readScore(file: string): ScenarioScore {
  const checks: ConformanceCheck[] = JSON.parse(readFileSync(file, 'utf8'));
  const failedChecks = checks.filter(({ status }) => status === 'FAILURE' || status === 'WARNING');
  return {
    passedCount: checks.filter(({ status }) => status === 'SUCCESS').length,
    failedCheckIds: [...new Set(failedChecks.map(({ id }) => id))],
    errorMessages: failedChecks.map(({ id, errorMessage }) => `${id}: ${errorMessage}`),
  };
}
