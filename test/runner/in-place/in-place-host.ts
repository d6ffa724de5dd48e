// A host process for a test to kill: `in-place-host.ts <stateDir> <worktree> <script>`.

import { createInPlaceSpec, startLimitedJob } from './harness.ts';

const [stateDir = '', worktree = '', script = ''] = process.argv.slice(2);
await startLimitedJob(stateDir, createInPlaceSpec(worktree, ['sh', '-c', script])).done;
