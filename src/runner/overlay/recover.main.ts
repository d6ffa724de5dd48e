// `recover <stateDir>`: rolls back every commit that a crash interrupted, and deletes the directories of crashed runs.
// Recovery is not limited to one worktree, because a commit can also write to the home and temporary directories.
import { existsSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { getRunsDirectory, removeOrphanedRuns, rollBackJournals, withRunsLock } from './run-directories.ts';

const [maxRetries, retryDelayMs] = [60, 50];
const runsDir = getRunsDirectory(process.argv[2] ?? '.');

async function rollBackWithRetries(remainingRetries: number): Promise<void> {
  try {
    await withRunsLock(runsDir, () => rollBackJournals(runsDir));
  } catch (error) {
    if (remainingRetries === 0) throw error;
    // A client's sandbox may deny the write. The run's watchdog then recovers from outside the sandbox.
    await setTimeout(retryDelayMs);
    await rollBackWithRetries(remainingRetries - 1);
  }
}

// Nothing is printed, because the agent would read the text as the output of its command.
try {
  if (existsSync(runsDir)) {
    await rollBackWithRetries(maxRetries);
    await removeOrphanedRuns(runsDir);
  }
} catch {
  process.exitCode = 1;
}
