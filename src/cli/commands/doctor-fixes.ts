import { existsSync, realpathSync } from 'node:fs';
import which from 'which';
import type { ProbeFailure } from '../../runner/runner.ts';
import { quoteWord } from '../../util/text.ts';

const installCommands = {
  'apt-get': 'apt-get install bubblewrap',
  dnf: 'dnf install bubblewrap',
  pacman: 'pacman -S bubblewrap',
  zypper: 'zypper install bubblewrap',
  apk: 'apk add bubblewrap',
};
const stateVolumeFlags = '  -v speculate-state:/var/lib/speculate -e SPECULATE_STATE_DIR=/var/lib/speculate';
const containerFix = [
  "Start the container with these flags. The first three weaken the container's confinement:",
  '  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined',
  stateVolumeFlags,
];

/** Returns instructions, one per line. Commands for the user to type are indented. */
export function formatIsolationFix({ cause, bubblewrap }: ProbeFailure, isInContainer = isContainer()): string[] {
  switch (cause) {
    case 'platform':
      return [
        process.platform === 'win32'
          ? 'Run the agent in WSL 2 to get isolation.'
          : 'Run the agent in a Linux virtual machine or container to get isolation.',
      ];
    case 'no-bubblewrap': {
      const installCommand = Object.entries(installCommands).find(([program]) =>
        which.sync(program, { nothrow: true }),
      )?.[1];
      const sudo = process.getuid?.() === 0 ? '' : 'sudo ';
      return installCommand
        ? ['Install bubblewrap:', `  ${sudo}${installCommand}`]
        : ['Install bubblewrap, and put bwrap on PATH.'];
    }
    case 'apparmor':
      return isInContainer ? containerFix : formatAppArmorFix(bubblewrap ? realpathSync(bubblewrap) : '/usr/bin/bwrap');
    case 'namespaces':
      return isInContainer
        ? containerFix
        : [
            'Run this outside any sandbox. If the self-test still fails, enable user namespaces:',
            '  sudo sysctl -w user.max_user_namespaces=15000',
            ...(existsSync('/proc/sys/kernel/unprivileged_userns_clone')
              ? ['  sudo sysctl -w kernel.unprivileged_userns_clone=1']
              : []),
          ];
    case 'state-on-overlay':
      return ['The state directory is on an overlay. Move it to a volume that the user can write:', stateVolumeFlags];
    case 'overlay':
      return [
        'Overlays need Linux 5.11 or later, and a state directory on a local disk (ext4, XFS or Btrfs). To move it:',
        '  export SPECULATE_STATE_DIR=/path/on/a/local/disk',
      ];
    case 'tap':
      return [
        'System calls could not be traced. Run this outside any other sandbox or debugger. If the message names koffi,',
        'install Speculate again with its optional dependencies.',
      ];
    case 'other':
      return ['Check that the state directory and /tmp are writable and have free space, then run this again.'];
  }
}

/** The profile covers only `bubblewrap`, so the `unshare` workaround for an old bubblewrap remains blocked. */
function formatAppArmorFix(bubblewrap: string): string[] {
  const file = '/etc/apparmor.d/speculate-bwrap';
  const profile = `abi <abi/4.0>, profile speculate-bwrap ${JSON.stringify(bubblewrap)} flags=(unconfined) { userns, }`;
  return [
    'Allow this bubblewrap to use namespaces. Any program that calls it can then use them:',
    `  echo ${quoteWord(profile)} | sudo tee ${file}`,
    `  sudo apparmor_parser -r ${file}`,
    'bubblewrap must also list --overlay in its --help. The version in Ubuntu 24.04 does not: first put 0.11 or later',
    'on PATH, or install a client that ships with bubblewrap, and run this again.',
  ];
}

function isContainer(): boolean {
  const { container, KUBERNETES_SERVICE_HOST } = process.env;
  return Boolean(container || KUBERNETES_SERVICE_HOST) || ['/.dockerenv', '/run/.containerenv'].some(existsSync);
}
