// Records hits until the process is killed, and prints a dot after each commit.
import { writeSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { createCheck, RecordedSession } from '../harness/recorded-session.ts';

const [stateDir = '', workspace = ''] = process.argv.slice(2);
const session = new RecordedSession(stateDir, { workspace });
for (let round = 0; ; round++) {
  session.recordServed(createCheck(['npm', 'test']), 10);
  while (!session.log.flush()) await setTimeout(1);
  writeSync(1, '.');
  if (round % 10 === 0) await setTimeout(1);
}
