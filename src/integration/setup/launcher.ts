// A client's config never names the package or Node, whose paths change with an upgrade. The config names a shell script
// in the state directory, which locates both, and starts each server unwrapped if either is missing.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { toOverrideFlags } from '../../config/overrides.ts';
import { writeFileAtomic } from '../../platform/file-writing.ts';
import { createPrivateDirectory } from '../../platform/files.ts';
import { minNodeMajor } from '../../platform/node-version.js';
import { getPackagePath, getProgramPath } from '../../platform/package-files.ts';
import { quoteWord, quoteWords } from '../../util/text.ts';
import { getLauncherPath } from '../launch/wrapping.ts';
import type { SetupRecord } from './record.ts';

/** Returns the command of a session-start hook. The command never fails, and prints nothing for the model to read. */
export function formatSyncLine(dir: string): string {
  return `/bin/sh ${quoteWord(getLauncherPath(dir))} sync >/dev/null 2>&1 </dev/null || true`;
}

export interface WrappedServer {
  key: string;
  /** The flags for `wrap`. */
  flags: string[];
}

export interface LauncherClient {
  name: string;
  wrapperVariables: string;
}

export function writeLauncher(client: LauncherClient, record: SetupRecord, servers: readonly WrappedServer[]): void {
  writeInstalledFiles(record.dir, {
    'standby.mjs': readFileSync(getPackagePath('dist/standby.mjs'), 'utf8'),
    'launch.sh': formatLauncher(client, record, servers),
  });
}

/** A session may be reading `files`, so each is replaced atomically, and only if its content differs. */
export function writeInstalledFiles(dir: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    const path = join(dir, name);
    if (existsSync(path) && readFileSync(path, 'utf8') === text) continue;
    createPrivateDirectory(dirname(path));
    writeFileAtomic.sync(path, text);
  }
}

function formatLauncher(client: LauncherClient, record: SetupRecord, servers: readonly WrappedServer[]): string {
  const { enabled, dir, locations, choices } = record;
  const variables = Object.entries(locations).map(([name, value]) => `${name}=${quoteWord(value)}`);
  const formatExec = (program: string) =>
    `${variables.join(' ')} exec "$speculate_node" "$speculate_bin/${program}.js"`;
  const standby = `${variables.join(' ')} exec "$speculate_node" ${quoteWord(join(dir, 'standby.mjs'))}`;
  const flags = quoteWords(toOverrideFlags(choices));
  const wrap = `${client.wrapperVariables} ${formatExec('speculate')} wrap`;
  const sync = `${formatExec('speculate')} sync --client=${client.name}`;
  const cases = servers.map(({ key, flags }) => `    ${quoteWord(key)}) speculate_wrap "$@" ${quoteWords(flags)} ;;\n`);
  return `# Format 1. Written by \`speculate on\`, and rewritten by \`speculate sync\`.
speculate_node=${quoteWord(process.execPath)}
speculate_bin=${quoteWord(dirname(getProgramPath('speculate')))}

if ! [ -x "$speculate_node" ]; then
  speculate_node=$(cd / && command -v node) &&
    "$speculate_node" -e 'process.exit(parseInt(process.versions.node) < ${minNodeMajor} ? 1 : 0)' </dev/null >/dev/null 2>&1 || speculate_node=
fi
if ! ${enabled}; then speculate_bin=
elif [ -z "$speculate_node" ] || ! [ -f "$speculate_bin/speculate.js" ]; then
  speculate_bin=$(cd / && speculate locate 2>/dev/null </dev/null)
  speculate_found=\${speculate_bin#*
}
  speculate_bin=\${speculate_bin%%
*}
  if [ -f "$speculate_bin/sidecar.js" ]; then speculate_node=$speculate_found; else speculate_bin=; fi
fi

# Takes the entry's arguments, then the flags for \`wrap\`.
speculate_wrap() {
  speculate_role=$1
  speculate_left=$((speculate_count - 2))
  shift 2
  if [ "$speculate_role" = http ]; then set -- "$@" --remote-from-env; else set -- "$@" --; fi
  while [ "$speculate_left" -gt 0 ]; do
    set -- "$@" "$1"
    shift
    speculate_left=$((speculate_left - 1))
  done
  ${wrap} "$@"
}
speculate_count=$#

case $1:$2 in stdio:copy-* | http:copy-*)
  # Claude Code starts its servers before any hook, and a copy must not outlast its approval.
  if [ -n "$speculate_bin" ] && [ -z "\${speculate_synced-}" ]; then
    (${sync}) </dev/null >/dev/null 2>&1
    speculate_synced=yes
    . ${quoteWord(getLauncherPath(dir))}
  fi
esac

if [ -n "$speculate_bin" ]; then
  case $1 in
    sidecar) ${formatExec('sidecar')} ${flags} ;;
    hooks) ${formatExec('codex-hooks')} ${flags} ;;
    claude-hook) shift; ${formatExec('claude-hook')} ${flags} "$@" ;;
    sync) ${sync} ;;
  esac
  case $2 in
${cases.join('')}    copy-*) echo 'speculate: this project server is no longer approved' >&2; exit 1 ;;
  esac
fi
case $1 in
  http | hooks) ${standby} "$1" ;;
  sidecar | sync) exit 0 ;;
esac
`;
}
