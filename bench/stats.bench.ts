// The whole `speculate stats` process over 10,000 recorded sessions (a year, 12 projects), and the time from opening
// the explorer's URL in Chromium until a 20,000-event session is painted. Medians of five.
import { execa } from 'execa';
import { getProgramPath } from '../src/platform/package-files.ts';
import { listTraceFiles, readTraceEntries } from '../src/stats/trace-store.ts';
import { dayMs } from '../src/util/format.ts';
import { chromiumPath, launchBrowser, startExplorer } from '../test/harness/explorer.ts';
import type { Scope } from '../test/harness/files.ts';
import { createFixture } from '../test/harness/fixture.ts';
import { RecordedSession } from '../test/harness/recorded-session.ts';
import { computeMedian, type Metric, measureMs, sampleInterleaved } from './measure.ts';

const sessionCount = 10_000;
const eventCount = 20_000;
/** On the page's own clock, which starts at the navigation. A locator polls, and is late by up to half a second. */
const paintClock = `window.painted = new Promise((resolve) => {
  new MutationObserver(() => {
    if (document.querySelector('.plot .bar')) requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }).observe(document, { childList: true, subtree: true });
})`;

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const { env, state } = createFixture(scope);
  for (let index = 0; index < sessionCount; index++) {
    const origin = Date.now() - (365 * dayMs * (sessionCount - index)) / sessionCount;
    new RecordedSession(state, { origin, workspace: `/code/project-${index % 12}` }).recordRounds(2, index).end();
  }
  const createStatsSampler =
    (...flags: string[]) =>
    () =>
      measureMs(() =>
        execa(process.execPath, [getProgramPath('speculate'), 'stats', ...flags], { env, extendEnv: false }),
      );
  const name = `stats over ${sessionCount} sessions`;
  const plain = await sampleInterleaved(5, {
    all: createStatsSampler(),
    filtered: createStatsSampler('--since', '7d', '--by-tool'),
  });
  yield { name, value: computeMedian(plain.all), unit: 'ms', target: 300 };
  yield { name: `${name}, --since 7d`, value: computeMedian(plain.filtered), unit: 'ms', target: 300 };
  await createStatsSampler('--compact')();
  yield {
    name: `${name}, compacted`,
    value: computeMedian((await sampleInterleaved(5, { all: createStatsSampler() })).all),
    unit: 'ms',
    target: 300,
  };

  new RecordedSession(state).recordRounds(Math.ceil(eventCount / 14)).end();
  const { id = '', path = '' } = listTraceFiles(state)[0] ?? {};
  const browser = await launchBrowser(chromiumPath ?? 'chromium');
  scope.onTestFinished(() => browser.close());
  const openExplorer = async () => {
    // A new server each time, so that it has nothing counted yet.
    const [url, page] = await Promise.all([startExplorer(scope, env), browser.newPage()]);
    await page.addInitScript(paintClock);
    await page.goto(`${url}#${id}`, { waitUntil: 'commit' });
    const ms = await page.evaluate<number>('painted');
    await page.close();
    return ms;
  };
  const value = computeMedian((await sampleInterleaved(5, { open: openExplorer })).open);
  yield {
    name: `explorer opens a session of ${readTraceEntries(path).entries.length} events`,
    value,
    unit: 'ms',
    target: 1000,
  };
}
