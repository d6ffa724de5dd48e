#!/usr/bin/env node
// The `speculate` executable. It is bundled separately with syntax that Node 12 parses, so that the version check runs
// before any other module is parsed. That rules out top-level `await`.
import '../platform/node-version.js';
import { existsSync } from 'node:fs';
import { enableCompileCache } from 'node:module';
import { join } from 'node:path';
import { defaultStateDir } from '../config/paths.ts';

// The config is not loaded yet, so `state.path` cannot apply. Waiting for a session to have used this directory keeps
// `demo`, `--help` and users of `state.path` from creating files in it.
const stateDirectory = process.env.SPECULATE_STATE_DIR || defaultStateDir;
if (existsSync(join(stateDirectory, 'sessions'))) enableCompileCache(join(stateDirectory, 'compile-cache'));

void import('./speculate.main.ts');
