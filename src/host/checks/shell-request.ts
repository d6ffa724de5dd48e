import type { CheckSpec } from '../../runner/runner.ts';

/** What a command inherits from the agent's shell. */
export interface ShellContext extends Pick<CheckSpec, 'env' | 'umask' | 'descriptors'> {
  /** The shell runs in a sandbox that does not contain the host. */
  isSandboxed: boolean;
}

/**
 * A shell that starts while the pending marker exists sends a `handshake`, and a `decline` for each program whose
 * function it cannot install. An installed function sends a `lookup`.
 */
export interface ShellRequest {
  type: 'handshake' | 'lookup' | 'decline';
  argv: readonly string[];
  cwd: string;
  /** The shell's `-c` argument. */
  script: string;
  context: ShellContext;
  /** The command has no terminal and no input, and its arguments and environment are known and valid UTF-8. */
  isReproducible: boolean;
  /** Stdout and stderr refer to the same file. */
  hasMergedStreams: boolean;
}

/**
 * Parses the fields that shell/intercept.sh sends: a count, that many arguments (type, flags, argv), the directory, the
 * script, the umask, each variable, and an empty field. Returns `undefined` if `fields` is incomplete.
 */
export function parseShellRequest(fields: readonly string[]): ShellRequest | undefined {
  const argumentsEnd = 1 + Number(fields[0]);
  const end = fields.indexOf('', argumentsEnd + 3);
  if (!(argumentsEnd > 2) || end < 0) return undefined;
  const [type, flagList = '', ...argv] = fields.slice(1, argumentsEnd);
  const [cwd = '', script = '', umask = '', ...variables] = fields.slice(argumentsEnd, end);
  const flags = new Set(flagList.split(' '));
  const getDescriptor = (stream: string) => (flags.has(`${stream}-pipe`) ? 'pipe' : 'file');
  const env = Object.fromEntries(variables.map((entry) => entry.split(/=(.*)/s, 2)));
  return {
    type: type === 'lookup' || type === 'decline' ? type : 'handshake',
    argv,
    cwd,
    script,
    context: {
      env,
      umask: Number.parseInt(umask, 8),
      descriptors: { stdout: getDescriptor('stdout'), stderr: getDescriptor('stderr') },
      isSandboxed: flags.has('sandboxed'),
    },
    // An `env` that lacks `-0` prints nothing, whereas a real environment is never empty.
    isReproducible:
      flags.has('non-interactive') &&
      variables.length > 0 &&
      ![cwd, ...argv, ...variables].some((text) => text.includes('\uFFFD')),
    hasMergedStreams: flags.has('merged'),
  };
}
