import { changesCode } from '../../engine/invalidation.ts';
import type { Call, CheckClass } from '../../engine/operation.ts';

/** A project-independent category of a call. Frozen: these strings occur in prior.json and are hashed into row keys. */
export type CallSignature =
  | 'start'
  | 'prompt'
  | 'edit'
  | 'edit-test'
  | 'edit-prose'
  | 'rewrite'
  | 'look'
  | 'search'
  | 'git'
  | 'commit'
  | 'run'
  | 'subagent'
  | 'other'
  | `${CheckClass}-${'passed' | 'failed'}`;

export function getCallSignature(call: Call, failed: boolean): CallSignature {
  switch (call.kind) {
    case 'edit':
      if (!changesCode(call)) return 'edit-prose';
      return call.paths.some(isTestFile) ? 'edit-test' : 'edit';
    case 'shell': {
      const lastCheck = call.checks.at(-1);
      if (lastCheck) return `${lastCheck.check.class}-${failed ? 'failed' : 'passed'}`;
      if (changesCode(call)) return 'rewrite';
      if (/\bgit (commit|push)\b|\bgh pr create\b/.test(call.line)) return 'commit';
      if (/(^|&& )(git|gh) /.test(call.line)) return 'git';
      return call.effect === 'none' ? 'look' : 'run';
    }
    case 'look':
      return call.paths.length > 0 ? 'look' : 'search';
    case 'mcp':
      return 'other';
    default:
      return call.kind;
  }
}

export function isTestFile(path: string): boolean {
  return /[._-](test|spec)s?\.\w+$|(^|[/\\])test_[^/\\]*$|Tests?\.\w+$|(^|[/\\])(tests?|__tests__|spec)[/\\]/.test(
    path,
  );
}

/** Whether the end of `output` reports a failure. A filter such as `tail` hides the check's exit code. */
export function hasFailureOutput(output = ''): boolean {
  return /\bFAIL|\b[1-9]\d* (fail|error|issue|problem)|\berror(:| [A-Z]+\d|\[)|^\S+:\d+:\d+: |^panic:/m.test(
    output.slice(-2000),
  );
}
