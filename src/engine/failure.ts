/** The description (`means`) and advice for each reason code of a miss or a discard. All keys appear in JSON output. */
export const failureReasons = {
  'no-guess': {
    means: 'no call of this kind was predicted',
    advice: 'Predictions improve with each session. `speculate learn` trains on earlier sessions.',
  },
  'wrong-guess': {
    means: 'a different call was predicted',
    advice: 'Set `checks.pin` or add a prediction rule in the config.',
  },
  'near-miss': { means: 'the same command or tool was predicted with different arguments' },
  'not-permitted': {
    means: 'the call is not permitted without a prompt',
    advice: 'Add an allow rule for the call in the client.',
  },
  unavailable: { means: 'no runner back end is available for the check', advice: '`speculate doctor` prints the fix.' },
  busy: { means: 'the machine was at its load, memory or concurrency limit' },
  starved: {
    means: 'the check failed under CPU contention, possibly because of a timeout',
    advice: 'On a machine that is always under load, set `checks.lowPriority` to false.',
  },
  unlikely: { means: 'the prediction became too improbable to keep its job running' },
  edit: { means: 'the agent changed files' },
  write: { means: "a call may have changed the server's responses" },
  'side-effect': { means: 'a call may have changed external state that an in-place job can depend on' },
  prompt: { means: 'the user sent a prompt' },
  'server-changed': { means: 'the server reported a change' },
  stale: { means: 'a file that the job depends on changed' },
  expired: { means: 'the result was not requested within its lifetime' },
  deadline: { means: 'the job exceeded its deadline' },
  slower: { means: 'a new run was expected to finish before the job' },
  collision: { means: "the job could have collided with the agent's call" },
  tainted: {
    means: "an isolation violation may have changed the job's result",
    advice: 'Checks that use the network or an external service are not executed speculatively.',
  },
  'writes-files': {
    means: 'files changed during every in-place run of the check',
    advice: 'A check that writes files other than known caches and reports requires isolation. Run `speculate doctor`.',
  },
  limit: { means: 'the job exceeded an output, disk or memory limit' },
  conflict: { means: "the job's writes could not be committed safely" },
  'environment-changed': { means: "the shell's environment or sandbox differed from the job's" },
  streams: { means: "the job's standard streams differed from those of the command line" },
  error: { means: 'the job could not be run, or the server returned an error' },
  interactive: { means: 'the server requested user input' },
  unauthorized: { means: 'the server rejected the credentials', advice: 'Authenticate again with `speculate auth`.' },
  'rate-limited': { means: "the server's rate limit was exceeded", advice: 'Lower `callsPerMinute` for this server.' },
  unclaimed: {
    means: 'a job existed, but the call could not look it up',
    advice: 'Command lines with `&`, `grep -q` or `set -x` are never intercepted.',
  },
  'not-intercepted': {
    means: "the check was not intercepted in the agent's shell",
    advice:
      "Interception needs bash or zsh. If the agent uses one of them, update Speculate or report the client's version.",
  },
  interrupted: { means: 'the call was interrupted' },
  'turn-ended': { means: "the agent's turn ended" },
  'session-ended': { means: 'the session ended' },
  'observation-lost': { means: 'the session could no longer be observed' },
} as const satisfies Record<string, { means: string; advice?: string }>;

export type FailureReason = keyof typeof failureReasons;

/** Why a result is not served. `detail` names a file, a variable or a violation, and contains no value or output. */
export interface Failure {
  reason: FailureReason;
  detail?: string;
}

export function formatFailure({ reason, detail }: Failure): string {
  return detail ? `${failureReasons[reason].means} (${detail})` : failureReasons[reason].means;
}
