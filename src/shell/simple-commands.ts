import { isAbsolute, resolve } from 'node:path';
import { type Command, forEachChild, type Pipeline, parse, type Redirection, type SyntaxNode, type Word } from 'unbash';
import { isLiteralWord } from './words.ts';

/** Linux's limit on one argument (MAX_ARG_STRLEN), and therefore on a line passed to a shell. */
const maxShellLineLength = 128 * 1024;
const maxSyntaxDepth = 200;

/** The destination of an output stream. Two streams share a descriptor if they reference the same object. */
export interface StreamTarget {
  kind: 'client' | 'pipe' | 'file';
  /** The file name as written in the line. */
  name?: string;
}

/** One simple command of a line. Redirects without a command yield an empty `argv`. */
export interface SimpleCommand {
  /** A word that needs expansion appears here unexpanded, and also in `unexpanded`. */
  argv: string[];
  env: Record<string, string>;
  unexpanded: Set<string>;
  text: string;
  /** `undefined` after a `cd` whose target cannot be resolved. */
  cwd: string | undefined;
  stdout: StreamTarget;
  stderr: StreamTarget;
  /** The here-document's text, `undefined` for the client's stdin, or an empty string for any other input. */
  input: string | undefined;
  /** The files that the command's redirects write. `undefined` denotes a file whose path is unknown. */
  redirectPaths: (string | undefined)[];
  /** The later commands of the pipelines that contain this command. */
  downstreamCommands: SimpleCommand[];
  /** Whether the command runs in the background, in a function, under `time`, or with untracked descriptors. */
  hasUnsupportedSyntax: boolean;
}

type VisitContext = Pick<SimpleCommand, 'stdout' | 'stderr' | 'input' | 'hasUnsupportedSyntax'> & {
  /** Shared by the commands of one shell process, so that `cd` affects the later commands. */
  shell: { cwd: string | undefined };
  simpleCommands: SimpleCommand[];
  source: string;
  depth: number;
};

class UnparsableLineError extends Error {}

/** Returns the simple commands of `line` in start order, or `undefined` if `line` is malformed or exceeds a limit. */
export function parseSimpleCommands(line: string, cwd: string): SimpleCommand[] | undefined {
  if (line.length > maxShellLineLength) return undefined;
  const clientStream: StreamTarget = { kind: 'client' };
  const simpleCommands: SimpleCommand[] = [];
  const shell = { cwd };
  try {
    visitNode(parse(line), {
      stdout: clientStream,
      stderr: clientStream,
      input: undefined,
      hasUnsupportedSyntax: false,
      shell,
      simpleCommands,
      source: line,
      depth: 0,
    });
    return simpleCommands;
  } catch (error) {
    if (error instanceof UnparsableLineError) return undefined;
    throw error;
  }
}

function visitNode(node: SyntaxNode, parentContext: VisitContext): void {
  if (parentContext.depth > maxSyntaxDepth) throw new UnparsableLineError();
  // This runs for every node, and an object spread is several times slower.
  const { stdout, stderr, input, hasUnsupportedSyntax, shell, simpleCommands, source, depth } = parentContext;
  const context = { stdout, stderr, input, hasUnsupportedSyntax, shell, simpleCommands, source, depth: depth + 1 };
  const createSubshellContext = () => ({ ...context, shell: { ...context.shell } });
  switch (node.type) {
    case 'Script':
      if (node.errors?.length) throw new UnparsableLineError();
      visitChildren(node, { ...context, source: node.source ?? context.source });
      break;
    case 'Statement':
      visitNode(node.command, node.background ? { ...createSubshellContext(), hasUnsupportedSyntax: true } : context);
      break;
    case 'Command':
      visitCommand(node, context);
      break;
    case 'Pipeline':
      visitPipeline(node, context);
      break;
    case 'Redirected': {
      for (const redirect of node.redirects) visitNode(redirect, context);
      const { stdout, stderr, input, hasUnsupportedSyntax } = addSimpleCommand(node.redirects, context);
      visitNode(node.command, { ...context, stdout, stderr, input, hasUnsupportedSyntax });
      break;
    }
    case 'Subshell':
      visitChildren(node, createSubshellContext());
      break;
    case 'CommandExpansion':
    case 'ArithmeticCommandExpansion':
      if (!node.script) throw new UnparsableLineError();
      visitNode(node.script, { ...createSubshellContext(), stdout: { kind: 'pipe' } });
      break;
    case 'ProcessSubstitution':
    case 'Function':
    case 'Coproc':
      visitChildren(node, { ...createSubshellContext(), hasUnsupportedSyntax: true });
      break;
    case 'If':
    case 'Case':
    case 'For':
    case 'While': {
      const branchContext = createSubshellContext();
      visitChildren(node, branchContext);
      if (branchContext.shell.cwd !== context.shell.cwd) context.shell.cwd = undefined;
      break;
    }
    default:
      visitChildren(node, context);
  }
}

function visitChildren(node: SyntaxNode, context: VisitContext): void {
  forEachChild(node, (child) => visitNode(child, context));
}

function visitPipeline({ commands, operators, prefixes }: Pipeline, context: VisitContext): void {
  const hasUnsupportedSyntax = context.hasUnsupportedSyntax || prefixes.some(({ type }) => type === 'Time');
  const { simpleCommands } = context;
  const pipelineStartIndex = simpleCommands.length;
  commands.forEach((command, index) => {
    const stdout: StreamTarget = index < operators.length ? { kind: 'pipe' } : context.stdout;
    const pipesStderr = operators[index] === '|&';
    const stageStartIndex = simpleCommands.length;
    visitNode(command, {
      ...context,
      hasUnsupportedSyntax: hasUnsupportedSyntax || (pipesStderr && command.type === 'Redirected'),
      stdout,
      stderr: pipesStderr ? stdout : context.stderr,
      input: index > 0 ? '' : context.input,
      shell: commands.length > 1 ? { ...context.shell } : context.shell,
    });
    // `|&` takes effect after the command's own redirects.
    const stageCommand = pipesStderr && command.type === 'Command' && simpleCommands.at(-1);
    if (stageCommand) stageCommand.stderr = stageCommand.stdout;
    if (stageStartIndex - pipelineStartIndex > maxSyntaxDepth) throw new UnparsableLineError();
    for (const upstreamCommand of simpleCommands.slice(pipelineStartIndex, stageStartIndex))
      upstreamCommand.downstreamCommands.push(...simpleCommands.slice(stageStartIndex));
  });
}

function visitCommand(command: Command, context: VisitContext): void {
  // Substitutions run before the command itself.
  visitChildren(command, context);
  const simpleCommand = addSimpleCommand(command.redirects, context);
  const parts: SyntaxNode[] = [];
  const readWord = (word: Word) => {
    if (!isLiteralWord(word)) simpleCommand.unexpanded.add(word.value);
    return word.value;
  };
  for (const part of command.prefix) {
    if (part.type !== 'Assignment') continue;
    parts.push(part);
    const isPlainAssignment = part.value.type === 'Word' && !part.append && !part.index && !part.text.includes('~');
    simpleCommand.env[part.name] = part.value.type === 'Word' ? readWord(part.value) : part.text;
    if (!isPlainAssignment) simpleCommand.unexpanded.add(part.text);
  }
  for (const part of command.name ? [command.name, ...command.args] : []) {
    parts.push(part);
    simpleCommand.argv.push(part.type === 'Word' ? readWord(part) : part.text);
    if (part.type !== 'Word') simpleCommand.unexpanded.add(part.text);
  }
  simpleCommand.text = parts.map(({ pos, end }) => context.source.slice(pos, end)).join(' ');

  const [program, ...args] = simpleCommand.argv;
  if (program === 'cd' || program === 'pushd' || program === 'popd') {
    const target = args.find((arg) => arg !== '--');
    context.shell.cwd =
      target === undefined || /^[-+]/.test(target) ? undefined : resolveWordPath(target, simpleCommand);
  }
}

function addSimpleCommand(
  redirects: readonly Redirection[],
  { stdout, stderr, input, hasUnsupportedSyntax, shell, simpleCommands }: VisitContext,
): SimpleCommand {
  const simpleCommand: SimpleCommand = {
    argv: [],
    env: {},
    unexpanded: new Set(),
    text: '',
    cwd: shell.cwd,
    stdout,
    stderr,
    input,
    redirectPaths: [],
    downstreamCommands: [],
    hasUnsupportedSyntax,
  };
  for (const redirect of redirects) applyRedirect(redirect, simpleCommand);
  simpleCommands.push(simpleCommand);
  return simpleCommand;
}

function applyRedirect(redirect: Redirection, simpleCommand: SimpleCommand): void {
  const { descriptor, operator } = redirect;
  if (redirect.type !== 'Redirect') {
    simpleCommand.input = redirect.type === 'HereDoc' ? redirect.body.text : (redirect.target?.value ?? '');
    return;
  }
  if (!redirect.target) throw new UnparsableLineError();
  const name = redirect.target.value;
  if (operator === '<' || operator === '<&') {
    if (name !== '/dev/null') simpleCommand.input = '';
    return;
  }
  const fd = descriptor === undefined ? 1 : descriptor.type === 'FileDescriptor' ? descriptor.value : -1;
  const duplicatesDescriptor = operator === '>&' && /^(\d+-?|-)$/.test(name);
  const redirectsBothStreams = operator.startsWith('&') || (operator === '>&' && !duplicatesDescriptor);
  let target: StreamTarget = { kind: 'file', name };
  if (duplicatesDescriptor) {
    if (name === '1' || name === '2') target = name === '1' ? simpleCommand.stdout : simpleCommand.stderr;
    else simpleCommand.hasUnsupportedSyntax = true;
  } else if (/^\/dev\/(stdout|stderr|tty|fd\/\d+)$/.test(name)) {
    simpleCommand.hasUnsupportedSyntax = true;
  } else if (name !== '/dev/null') {
    const unexpanded = new Set(isLiteralWord(redirect.target) ? [] : [name]);
    simpleCommand.redirectPaths.push(resolveWordPath(name, { cwd: simpleCommand.cwd, unexpanded }));
  }
  if (fd === 1) simpleCommand.stdout = target;
  if (fd === 2 || redirectsBothStreams) simpleCommand.stderr = target;
  if ((fd !== 1 && fd !== 2) || operator === '<>') simpleCommand.hasUnsupportedSyntax = true;
}

/** Returns the absolute path that `word` denotes in a command, or `undefined` if that cannot be determined. */
export function resolveWordPath(
  word: string,
  { cwd, unexpanded }: Pick<SimpleCommand, 'cwd' | 'unexpanded'>,
): string | undefined {
  if (unexpanded.has(word)) {
    // The line may come from another machine's history, so the home directory is derived from `cwd`.
    const home = cwd?.match(/^\/(?:(?:home|Users)\/[^/]+|root)(?=\/|$)/)?.[0];
    const homeRelativePath = word.match(/^(?:~|\$HOME)((?:\/[\w.@ -]*)*)$/)?.[1];
    return home === undefined || homeRelativePath === undefined ? undefined : resolve(home + homeRelativePath);
  }
  if (isAbsolute(word)) return resolve(word);
  return cwd === undefined ? undefined : resolve(cwd, word);
}
