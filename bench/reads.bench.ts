// The time of each engine decision with the read predictor, on a simulated clock: five servers of 20 tools, a varied
// agent and results of about 4 KB. Measured early, after 100,000 events, and then with 1 MB results.
import type { JsonObject } from '../src/engine/operation.ts';
import { type FakeServer, parseItemIds, ReadHarness, repeatTimes } from '../test/predict/reads/harness.ts';
import { computeQuantile, type Metric } from './measure.ts';

const serverCount = 5;
const toolPairCount = 10;
const sampleSize = 10_000;

export default async function* (): AsyncIterable<Metric> {
  let seed = 1;
  let lastItem = 0;
  let padding = '';
  const nextRandomInteger = (limit: number) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % limit;
  };
  const createItem = (id: unknown) => ({
    id,
    title: `Title of ${id}`,
    state: nextRandomInteger(2) ? 'open' : 'closed',
    body: 'word '.repeat(20),
  });
  // A flat string, like text from a socket, so that the engine's time excludes flattening.
  const formatResult = (items: object[]) =>
    Buffer.from(`{"items":${JSON.stringify(items)},"more":[${padding}0]}`).toString();
  const listItems = () => formatResult(repeatTimes(20, () => createItem(`item-${++lastItem}`)));
  const getItem = ({ id }: JsonObject) => formatResult([createItem(id)]);
  const tools: FakeServer['tools'] = Object.fromEntries(
    repeatTimes(toolPairCount, (n) => [
      [`list_kind${n}`, listItems],
      [`get_kind${n}`, getItem],
    ]).flat(),
  );
  const harness = new ReadHarness(Object.fromEntries(repeatTimes(serverCount, (n) => [`server${n}`, { tools }])), {
    reportsTurns: true,
  });

  function runRound(): void {
    const [server, kind] = [`server${nextRandomInteger(serverCount)}`, nextRandomInteger(toolPairCount)];
    if (nextRandomInteger(3) === 0)
      harness.sendPrompt(
        `Have a look at ENG-${nextRandomInteger(9999)} and the open items of kind ${kind}, then sum up.`,
      );
    const listing = harness.call(`${server}.list_kind${kind}`, { query: `topic ${nextRandomInteger(50)}`, limit: 20 });
    const ids = [...new Set(parseItemIds({ ...listing, text: listing.text.slice(0, 5000) }))].slice(
      0,
      2 + nextRandomInteger(3),
    );
    if (kind % 2 === 0) harness.callConcurrently(ids.map((id) => [`${server}.get_kind${kind}`, { id }]));
    else for (const id of ids) harness.call(`${server}.get_kind${kind}`, { id });
    if (nextRandomInteger(5) === 0) harness.call(`${server}.update_item`, { id: ids[0] ?? '' });
    harness.trace.length = harness.prefetches.length = 0;
  }

  function* measureDecisions(name: string, events: number): Iterable<Metric> {
    const samples: number[] = [];
    harness.onDecision = (ms) => samples.push(ms);
    while (samples.length < events) runRound();
    const latest = samples.slice(-sampleSize);
    yield { name: `read decision, ${name}, p50`, value: computeQuantile(latest, 0.5), unit: 'ms' };
    yield { name: `read decision, ${name}, p99`, value: computeQuantile(latest, 0.99), unit: 'ms', target: 1 };
  }

  yield* measureDecisions('first 10,000 events', sampleSize);
  yield* measureDecisions('after 100,000 events', 100_000);
  padding = `${JSON.stringify(createItem('other'))},`.repeat(6500);
  yield* measureDecisions('1 MB results', 3000);
}
