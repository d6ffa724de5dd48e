// Simulates a launch: prompts for in-place grants, then reads a line from the terminal as a client would.
import { execFileSync } from 'node:child_process';
import { offerInPlace } from '../../src/cli/in-place-offer.ts';
import { defaultSettings } from '../../src/engine/settings.ts';

await offerInPlace({ settings: defaultSettings, cwd: process.cwd(), reason: 'this is a test' });
execFileSync('sh', ['-c', 'echo client started; read line; echo "client read $line"'], { stdio: 'inherit' });
