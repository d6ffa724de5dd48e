// Reduces a recorded shell line to its form. No text of the line reaches a command that is run.
import { forEachChild, parse, type SyntaxNode } from 'unbash';
import type { Check } from '../../src/engine/operation.ts';
import { parseInvocation } from '../../src/shell/invocation.ts';
import { classifyInvocation } from '../../src/shell/role.ts';
import { isTemporaryPath, parseShellCall } from '../../src/shell/shell-call.ts';
import { parseSimpleCommands, type SimpleCommand } from '../../src/shell/simple-commands.ts';
import type { CheckKind } from './projects/project.ts';

const recordedRoot = '/project';

export type Operator = ';' | '&&' | '||';

export type Filter =
  | { program: 'head' | 'tail'; lineCount: number }
  | { program: 'grep'; flags: ('c' | 'q' | 'v')[] }
  | { program: 'wc' | 'sort' | 'tee' | 'cat' };

export interface CheckForm {
  type: 'check';
  kind: CheckKind;
  /** Equal for equal recorded commands. It is only compared. */
  identity: string;
  scope: 'project' | 'module' | 'test-names';
  hasTimeout: boolean;
  hasInlineVariable: boolean;
  hasExpansion: boolean;
  stdout: 'default' | 'file' | 'null';
  stderr: 'default' | 'merged' | 'null';
  filters: Filter[];
}

export type CommandForm =
  | CheckForm
  /** `path` only selects which generated file is edited. */
  | { type: 'edit'; path?: string }
  | { type: 'cd'; hasExpansion: boolean }
  | { type: 'echo'; printsStatus: boolean }
  | { type: 'format' | 'export' | 'read' | 'other' };

/** `operator` joins the command to the previous one. */
export type Segment = CommandForm & { operator: Operator };

/** Loops, conditionals and subshells are flattened into a sequence of their commands. */
export function parseLineForm(recordedLine: string): Segment[] {
  // A trace has a placeholder for each here-document. As a here-string it is valid syntax again.
  const line = recordedLine.replace(/<heredoc:\w+(:w)?>/g, "<<<'$&'");
  if (!parseSimpleCommands(line, recordedRoot)) return [{ type: 'other', operator: ';' }];
  const segments: Segment[] = [];
  const visit = (node: SyntaxNode, operator: Operator): void => {
    if (node.type === 'AndOr') {
      for (const [index, command] of node.commands.entries()) visit(command, node.operators[index - 1] ?? operator);
    } else if (node.type === 'Statement' && node.background) {
      segments.push({ type: 'other', operator });
    } else if (node.type === 'Command' || node.type === 'Pipeline') {
      for (const form of parsePipeline(line.slice(node.pos, node.end))) segments.push({ ...form, operator });
    } else {
      const startIndex = segments.length;
      forEachChild(node, (child) => visit(child, segments.length === startIndex ? operator : ';'));
    }
  };
  visit(parse(line), ';');
  return segments.length > 0 ? segments : [{ type: 'read', operator: ';' }];
}

function parsePipeline(text: string): CommandForm[] {
  const steps = parseSimpleCommands(text, recordedRoot) ?? [];
  const { checks, effect, paths } = parseShellCall(text, recordedRoot);
  if (checks.length > 0) {
    return checks.map(({ check }) =>
      parseCheck(check, steps.find((step) => step.text === check.text) as SimpleCommand),
    );
  }
  if (steps.some(({ argv }) => classifyInvocation(parseInvocation(argv)) === 'fixer')) return [{ type: 'format' }];
  if (effect === 'files') {
    return [
      paths?.every((path) => isTemporaryPath(path, recordedRoot))
        ? { type: 'other' }
        : { type: 'edit', path: paths?.[0] },
    ];
  }
  const [program, argument = ''] = steps.at(-1)?.argv ?? [];
  if (program === undefined) return [];
  if (program === 'cd') return [{ type: 'cd', hasExpansion: /\$(?!HOME)/.test(argument) }];
  if (['export', 'source', '.'].includes(program)) return [{ type: 'export' }];
  if (program === 'echo') return [{ type: 'echo', printsStatus: text.includes('$?') }];
  return [{ type: effect === 'none' ? 'read' : 'other' }];
}

function parseCheck(
  check: Check,
  { argv, env, stdout, stderr, downstreamCommands: readers, unexpanded }: SimpleCommand,
): CheckForm {
  return {
    type: 'check',
    kind: check.class === 'lint' && /fmt|format|prettier/.test(check.text) ? 'format-check' : check.class,
    identity: JSON.stringify([argv, env]),
    scope: findScope(check),
    hasTimeout: /^g?timeout$/.test(argv[0] ?? ''),
    hasInlineVariable: Object.keys(env).length > 0,
    hasExpansion: unexpanded.size > 0,
    stdout: stdout.kind !== 'file' ? 'default' : stdout.name === '/dev/null' ? 'null' : 'file',
    stderr:
      stderr === stdout && stdout.kind === 'client'
        ? 'default'
        : stderr === stdout
          ? 'merged'
          : stderr.kind === 'file'
            ? 'null'
            : 'default',
    filters: stdout.kind === 'pipe' ? readers.map(parseFilter) : [],
  };
}

function findScope(check: Check): CheckForm['scope'] {
  const { tool, args, isMonorepoCommand: inPackages } = parseInvocation(check.argv);
  const hasNameFlag = args.some((arg) => /^(-run|-t|-k|--filter|--grep|--test-?[nN]ame-?[pP]attern)(=|$)/.test(arg));
  const isOperand = (arg: string, index: number) =>
    index > 0 && /^\w/.test(arg) && !/^(-p|--(package|test|bin|example|target|features))$/.test(args[index - 1] ?? '');
  const hasCargoFilter = tool === 'cargo' && args.some(isOperand);
  if (check.class === 'test' && (hasNameFlag || hasCargoFilter)) return 'test-names';
  const hasPath = args.some((arg) => arg !== './...' && /^(-p|--test)$|^[^-].*(\/|\.\w+$)/.test(arg));
  return hasPath || inPackages ? 'module' : 'project';
}

function parseFilter({ argv: [program = '', ...args] }: SimpleCommand): Filter {
  if (program === 'head' || program === 'tail') {
    return { program, lineCount: Number(args.join(' ').match(/\d+/)?.[0] ?? 10) };
  }
  if (['grep', 'egrep', 'rg'].includes(program)) {
    const shortFlags = args.filter((arg) => /^-[a-zA-Z]+$/.test(arg)).join('');
    return { program: 'grep', flags: (['c', 'q', 'v'] as const).filter((flag) => shortFlags.includes(flag)) };
  }
  return { program: (['wc', 'sort', 'tee'] as const).find((name) => name === program) ?? 'cat' };
}
