// npm runs this script before it installs or packs the package. In a global install from a fresh checkout or a git
// URL, the development dependencies are missing.
import { execSync } from 'node:child_process';
import { existsSync } from 'node:fs';

const { npm_config_global, npm_config_install_links, _PACOTE_NO_PREPARE_: fromGit } = process.env;

// npm prepares its temporary clone with a second install, which inherits --global. That install would link the clone
// into the global directory, and the link dangles once the clone is deleted.
if (fromGit && npm_config_global === 'true' && npm_config_install_links !== 'true') {
  console.error('Add --install-links to install Speculate globally from a git URL.');
  process.exit(1);
}
if (!existsSync('node_modules/esbuild')) {
  execSync('npm ci --global=false --prefix . --include=dev --ignore-scripts', { stdio: 'inherit' });
}
await import('./build.ts');
