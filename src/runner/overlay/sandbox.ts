import { symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import which from 'which';
import { quoteWord, quoteWords } from '../../util/text.ts';
import { type CheckSpec, JobFailureError } from '../runner.ts';
import type { Layer } from './layers.ts';
import { sandboxFds, sentinelPaths } from './tracer/protocol.ts';

/** One configuration of the programs that create the sandbox on this machine. */
export interface SandboxLauncher {
  bubblewrap: string;
  /** A copy that a client bundles may leave SIGPIPE ignored, so that the writer in `… | head` prints an error. */
  ignoresSigpipe: boolean;
  /** The path of unshare(1), set if bubblewrap is too old to mount overlays. */
  unshare?: string;
  /** Root avoids a user namespace where possible, in order to keep its access to other users' files. */
  userNamespace: boolean;
}

/** The capabilities that root needs for files and child processes. None has an effect outside the sandbox. */
const rootCapabilities = 'CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETFCAP NET_BIND_SERVICE'.split(' ');

/** Returns the command that creates the sandbox and runs `innerArgv` there. Run the command in `runDir`. */
export function createBubblewrapCommand(
  launcher: SandboxLauncher,
  { layers, runDir, hiddenDir, cwd }: { layers: readonly Layer[]; runDir: string; hiddenDir: string; cwd: string },
  innerArgv: readonly string[],
): string[] {
  const uid = process.getuid?.();
  const getMergedPath = (index: number) => join(runDir, `m${index}`);
  const bubblewrapArgv = [
    launcher.bubblewrap,
    launcher.userNamespace ? ['--unshare-user', '--uid', `${uid}`, '--gid', `${process.getgid?.()}`] : [],
    ['--unshare-net', '--unshare-pid', '--unshare-ipc', '--die-with-parent', '--cap-drop', 'ALL'],
    uid === 0 ? rootCapabilities.flatMap((name) => ['--cap-add', `CAP_${name}`]) : [],
    ['--ro-bind', '/', '/', '--dev', '/dev', '--proc', '/proc'],
    layers.flatMap(({ root, lower, upper, work }, index) =>
      launcher.unshare
        ? ['--bind', getMergedPath(index), root]
        : ['--overlay-src', lower, '--overlay', upper, work, root],
    ),
    ['--tmpfs', hiddenDir, '--chdir', cwd, '--info-fd', `${sandboxFds.info}`, '--'],
    launcher.ignoresSigpipe ? ['/usr/bin/env', '--default-signal=PIPE'] : [],
    innerArgv,
  ].flat();
  if (!launcher.unshare) return bubblewrapArgv;

  const mountCommands = layers.map(({ lower, upper, work }, index) => {
    // Mount options cannot represent every path, so they refer to the lower directory through a symlink.
    symlinkSync(lower, join(runDir, `l${index}`));
    const options = `userxattr,lowerdir=l${index},upperdir=${basename(upper)},workdir=${basename(work)}`;
    return `mkdir m${index} && mount -n -t overlay -o ${options} overlay m${index}`;
  });
  const script = [...mountCommands, 'exec "$@"'].join(' && ');
  return [launcher.unshare, launcher.userNamespace ? '-Urm' : '-m', '/bin/sh', '-c', script, 'sh', ...bubblewrapArgv];
}

/**
 * Returns the script that the innermost shell reads from stdin. The script signals the command's start and exit code to
 * the tracer. `env -S` expands each value from a numbered variable, so no value appears on a command line, and no shell
 * adds a variable or drops one whose name is not an identifier.
 */
export function createLaunchScript({ check, env, umask }: CheckSpec): string {
  if (check.argv[0]?.includes('='))
    throw new JobFailureError({ reason: 'error', detail: 'the program name contains "="' });
  const variables = Object.entries(env);
  const assignments = variables.map(([name], index) => `'${name.replace(/['\\]/g, '\\$&')}'=\${V${index}}`);
  const command = quoteWords(['/usr/bin/env', '-S', ['-i', '--', ...assignments].join(' '), ...check.argv]);
  const { stdout, stderr } = sandboxFds;
  return `{
    ${variables.map(([, value], index) => `export V${index}=${quoteWord(value)}`).join('\n')}
    umask ${umask.toString(8)}
    true >${sentinelPaths.start}
    cd ${quoteWord(check.cwd)} || exit
    (exec ${command} </dev/null >&${stdout} 2>&${stderr} ${stdout}>&- ${stderr}>&-)
    true >${sentinelPaths.exit}$?
  }\n`;
}

/** Lists the launchers to probe, in order of preference. */
export async function listLaunchers(bubblewrapPaths: readonly string[]): Promise<SandboxLauncher[]> {
  const findProgram = async (name: string) => (await which(name, { nothrow: true })) ?? undefined;
  const [systemBubblewrap, unshare] = await Promise.all([findProgram('bwrap'), findProgram('unshare')]);
  const programs = [systemBubblewrap, ...bubblewrapPaths].flatMap((bubblewrap) =>
    bubblewrap ? { bubblewrap, ignoresSigpipe: bubblewrap !== systemBubblewrap } : [],
  );
  const launchers = [...programs, ...(unshare ? programs.map((program) => ({ ...program, unshare })) : [])];
  const userNamespaceModes = process.getuid?.() === 0 ? [false, true] : [true];
  return userNamespaceModes.flatMap((userNamespace) => launchers.map((launcher) => ({ ...launcher, userNamespace })));
}
