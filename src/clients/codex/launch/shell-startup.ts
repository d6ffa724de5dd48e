// The startup files that connect the agent's bash or zsh to the host. Each restores the user's variables and sources
// the user's files, so a command and its children inherit none of Speculate's variables.
import { userInfo } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { matchesAnyPattern } from '../../../engine/settings.ts';
import { isWithin } from '../../../platform/files.ts';
import { quoteWord } from '../../../util/text.ts';
import type { CodexConfig } from '../config.ts';

export interface ShellStartup {
  /** The text of each file to write into the directory, by file name. */
  files: Record<string, string>;
  /** To be merged into `shell_environment_policy.set`. */
  set: Record<string, string>;
}

/**
 * Codex often starts a shell that only restores its snapshot of the user's profile, and then execs a second shell.
 * No documented signal identifies the first shell, so two patterns are tried. If neither matches, that shell restores
 * the user's variables early, and the command runs without interception.
 */
const snapshotShellPattern = '__CODEX_SNAPSHOT_*|*/shell_snapshots/*exec*';

/** `line` is the result of `formatStartupLine`. `env` is Codex's environment. */
export function createShellStartup(dir: string, line: string, config: CodexConfig, env = process.env): ShellStartup {
  const getUserValue = (name: string) => getShellVariable(name, config, env);
  const formatRestore = (name: string) => {
    const value = getUserValue(name);
    return value === undefined ? `unset ${name}` : `export ${name}=${quoteWord(value)}`;
  };
  // In the sandbox, a bash with SHLVL 1 behaves as a remote shell, and skips BASH_ENV.
  const raisesShellLevel = !(Number(getUserValue('SHLVL')) > 0);
  const restoreShellLevel = raisesShellLevel ? 'SHLVL=$((SHLVL - 1))' : ':';
  const bashScript = `case \${BASH_EXECUTION_STRING-} in ${snapshotShellPattern}) return ;; esac
${formatRestore('ZDOTDIR')}
${formatRestore('BASH_ENV')}
${restoreShellLevel}
if [ -n "\${BASH_ENV-}" ]; then
  # Bash expands the value before it reads the file.
  eval "__speculate_file=\\"$BASH_ENV\\""
  case $__speculate_file in '~/'*) __speculate_file=~/\${__speculate_file#??} ;; /*) ;; *) __speculate_file=./$__speculate_file ;; esac
  if [ -r "$__speculate_file" ]; then . "$__speculate_file"; fi
  unset __speculate_file
fi
${line}`;

  // The user's files may change ZDOTDIR, and the shell function must be installed after the last of them.
  const formatZshScript = (name: string, prologue: string, continueCondition: string) => `${prologue}
if [[ -r \${ZDOTDIR-$HOME}/${name} ]]; then source "\${ZDOTDIR-$HOME}/${name}"; fi
if [[ \${ZSH_EXECUTION_STRING-} == (${snapshotShellPattern}) ]]; then export ZDOTDIR=${quoteWord(dir)}
elif ${continueCondition}; then __speculate_zdotdir=\${ZDOTDIR+$(typeset -p ZDOTDIR)}; export ZDOTDIR=${quoteWord(dir)}
else
${formatRestore('BASH_ENV')}
${restoreShellLevel}
${line}fi
`;
  const restoreZdotdir = 'unset ZDOTDIR; eval "$__speculate_zdotdir"; unset __speculate_zdotdir';
  const isLoginShell = '[[ -o login && -o rcs && ! -o interactive ]]';
  return {
    files: {
      bash_env: bashScript,
      '.zshenv': formatZshScript('.zshenv', formatRestore('ZDOTDIR'), isLoginShell),
      '.zprofile': formatZshScript('.zprofile', restoreZdotdir, isLoginShell),
      '.zlogin': formatZshScript('.zlogin', restoreZdotdir, 'false'),
    },
    // Bash would expand these characters in the path.
    set: {
      BASH_ENV: join(dir, 'bash_env').replace(/[$`\\]/g, '\\$&'),
      ZDOTDIR: dir,
      ...(raisesShellLevel && { SHLVL: '1' }),
    },
  };
}

/** Returns the reason if shells cannot, or must not, source files in `stateDir`. `roots` are the working directories. */
export function getStartupUnavailableReason(
  stateDir: string,
  roots: readonly string[],
  config: CodexConfig,
): string | undefined {
  if (!['BASH_ENV', 'ZDOTDIR'].some((name) => isIncluded(name, config))) {
    return 'shell_environment_policy filters out both BASH_ENV and ZDOTDIR';
  }
  const { writable_roots = [], exclude_slash_tmp, exclude_tmpdir_env_var } = config.sandbox_workspace_write ?? {};
  const tempDirectories = [!exclude_slash_tmp && '/tmp', !exclude_tmpdir_env_var && process.env.TMPDIR];
  // A sandboxed command could rewrite a file there, which the next unsandboxed command would run.
  const root = [...roots, ...writable_roots, ...tempDirectories].find(
    (root) => root && isWithin(stateDir, resolve(root)),
  );
  return root ? `the state directory is inside ${root}, which the sandbox can write to` : undefined;
}

/** Warns if the login shell sources no startup file. Checks stay enabled, because a model may request another shell. */
export function listShellWarnings(): string[] {
  const shell = basename(getLoginShell());
  return ['sh', 'dash'].includes(shell)
    ? [`Codex runs commands in your login shell, ${shell}, and checks are served only in bash and zsh (see chsh)`]
    : [];
}

/** Codex takes the shell from the user's account, and not from `SHELL`. */
export function getLoginShell(): string {
  try {
    return userInfo().shell || '/bin/sh';
  } catch {
    // A container's user may have no account.
    return '/bin/bash';
  }
}

/** Returns the value that variable `name` has in the agent's shell without Speculate. */
export function getShellVariable(name: string, config: CodexConfig, env: NodeJS.ProcessEnv): string | undefined {
  const { inherit = 'all', set = {} } = config.shell_environment_policy ?? {};
  const isInherited =
    inherit === 'all' && !matchesAnyPattern(name.toUpperCase(), listFilterPatterns('exclude', config));
  return isIncluded(name, config) ? (set[name] ?? (isInherited ? env[name] : undefined)) : undefined;
}

function isIncluded(name: string, config: CodexConfig): boolean {
  const patterns = listFilterPatterns('include', config);
  return patterns.length === 0 || matchesAnyPattern(name.toUpperCase(), patterns);
}

function listFilterPatterns(
  action: 'include' | 'exclude',
  { shell_environment_policy: policy = {} }: CodexConfig,
): string[] {
  const filters = Object.entries(policy.filters ?? {}).flatMap(([pattern, filterAction]) =>
    filterAction === action ? pattern : [],
  );
  const listedPatterns = action === 'include' ? policy.include_only : policy.exclude;
  return [...filters, ...(listedPatterns ?? [])].map((pattern) => pattern.toUpperCase());
}
