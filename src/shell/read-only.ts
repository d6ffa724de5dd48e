import { listOperands, parseWordSet, skipLeadingFlags } from './words.ts';

/** Programs that neither write nor execute anything, regardless of their arguments. */
const readOnlyPrograms =
  parseWordSet(`cat head ls pwd cd pushd popd echo wc grep egrep fgrep cut tr nl tac rev column comm cmp diff
  stat du df basename dirname realpath readlink which type whoami id uname printenv true false : test [ seq jq od
  hexdump strings md5sum sha1sum sha256sum shasum ps pgrep lsof paste fold nproc exit set`);

/** Programs that are read-only unless an argument matches the pattern. */
const writeArgPatterns = new Map(
  Object.entries({
    find: /^-(delete|exec|ok|fprint|fls)/,
    fd: /^(-[a-zA-Z]*[xX]|--exec)/,
    rg: /^--(pre|hostname-bin)(=|$)/,
    sort: /^(-[a-zA-Z]*o|--o|--co)/,
    tree: /^-[a-zA-Z]*[oR]/,
    file: /^(-[a-zA-Z]*C|--co)/,
    date: /^(?!\+|-u$|-I|--iso)/,
    printf: /^-v/,
    awk: /system|[|>@]|^-[^Fv]/,
  }),
);

const gitDirectoryFlags = parseWordSet('-C');
const gitReadSubcommands =
  parseWordSet(`status diff log show blame grep ls-files ls-tree rev-parse rev-list cat-file merge-base describe
  shortlog show-ref for-each-ref check-ignore diff-tree name-rev`);
/** Subcommands that are read-only only if their arguments match the pattern. */
const gitListingArgPatterns = new Map(
  Object.entries({
    branch: /^((-a|-r|-v|-vv|--all|--show-current) ?)*$|^(-[ar] )?(--list|--contains|--merged)( [^- ]\S*)?$/,
    remote: /^(-v|get-url \S+)?$/,
    tag: /^((-l|--list)( [^- ]\S*)?)?$/,
    stash: /^list$/,
    worktree: /^list( --porcelain)?$/,
    config: /^(--get \S+|--list|-l)$/,
  }),
);
const ghReadPattern = /^((pr|issue|run|repo|release|workflow) (view|list|diff|checks|status)|search \w+)$/;

/** Addresses with `p`, `d` or `q`, and substitutions without the `w` and `e` flags. */
const sedAddress = String.raw`(?:\d+|\$|\+\d+|/(?:[^/\\]|\\.)*/)`;
const sedCommand = String.raw`(?:${sedAddress}(?:,${sedAddress})?)?(?:[pdq=]|s/(?:[^/\\]|\\.)*/(?:[^/\\]|\\.)*/[gpI\d]*)`;
const readOnlySedScript = new RegExp(`^${sedCommand}(?:; *${sedCommand})*;?$`);

/**
 * Whether a command is known to change nothing, locally or on any server. `isFullyLiteral` means that no word needs
 * expansion; a variable could contain any flag. A command that waits, such as `sleep`, is not read-only, because the
 * agent expects state to change in the meantime.
 */
export function isReadOnlyCommand([program = '', ...args]: readonly string[], isFullyLiteral: boolean): boolean {
  const name = program.replace(/^\/(usr\/)?bin\//, '');
  if (readOnlyPrograms.has(name)) return true;
  if (name === 'tail') return !args.some((arg) => /^(-[a-z\d]*f|--follow)/i.test(arg));
  if (!isFullyLiteral) return false;
  const writeArgPattern = writeArgPatterns.get(name);
  if (writeArgPattern) return !args.some((arg) => writeArgPattern.test(arg));
  switch (name) {
    case 'uniq':
      return listOperands(args).length < 2;
    case 'command':
      return args[0] === '-v';
    case 'sed':
      return (
        args.every((arg) => !arg.startsWith('-') || /^-[nEr]+$/.test(arg)) &&
        readOnlySedScript.test(listOperands(args)[0] ?? '')
      );
    case 'gh':
      if (args[0] === 'api')
        return !args.some((arg) => /^(-[a-z]*[XfF]|--(method|field|raw-field|input)|graphql$)/.test(arg));
      return ghReadPattern.test(args.slice(0, 2).join(' ')) && !args.includes('--watch');
    case 'git':
      return isGitRead(args);
    default:
      return false;
  }
}

function isGitRead(args: readonly string[]): boolean {
  const [subcommand = '', ...subcommandArgs] = skipLeadingFlags(args, gitDirectoryFlags);
  const globalArgs = args.slice(0, args.length - subcommandArgs.length - 1);
  if (globalArgs.some((arg) => arg.startsWith('-') && arg !== '-C' && arg !== '--no-pager')) return false;
  if (gitReadSubcommands.has(subcommand)) return !subcommandArgs.some((arg) => /^(--ou|--op|--ext|-O)/.test(arg));
  return gitListingArgPatterns.get(subcommand)?.test(subcommandArgs.join(' ')) ?? false;
}
