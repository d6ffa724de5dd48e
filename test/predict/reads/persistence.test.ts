import { expect, test } from 'vitest';
import { defaultSettings } from '../../../src/engine/settings.ts';
import { ModelState } from '../../../src/predict/model-state.ts';
import { ModelStore } from '../../../src/store/model-store.ts';
import { dayMs } from '../../../src/util/format.ts';
import { isLikelySecret } from '../../../src/util/secrets.ts';
import { createTempDirectory, type Scope } from '../../harness/files.ts';
import { readFiles } from '../../harness/fixture.ts';
import { createTrackerServer, listAndReadItems, type PersistentModels, ReadHarness, repeatTimes } from './harness.ts';

function createStateFixture(scope: Scope, maxBytes = defaultSettings.state.maxBytes) {
  const path = createTempDirectory(scope);
  const settings = { ...defaultSettings, state: { ...defaultSettings.state, path, maxBytes } };
  return {
    settings,
    openStore: (daysLater = 0) => new ModelStore(settings, () => Date.now() + daysLater * dayMs),
  };
}

function getPersistentModels(
  store: ModelStore,
  workspace = '/shop',
  getIdentity = (name: string) => name,
): PersistentModels {
  return {
    workspace: store.getWorkspaceState(workspace),
    getServerModelState: (name) => store.getServerState(getIdentity(name)),
  };
}

/** Runs `script` as one session and saves the model state. */
async function runSession<T>(store: ModelStore, script: (harness: ReadHarness) => T, workspace?: string): Promise<T> {
  const harness = new ReadHarness(
    { tracker: createTrackerServer() },
    { models: getPersistentModels(store, workspace) },
  );
  const result = script(harness);
  harness.endSession();
  await store.save();
  return result;
}

const warmUpPredictor = (harness: ReadHarness) => repeatTimes(8, () => listAndReadItems(harness));
const isFirstItemServed = (harness: ReadHarness) => listAndReadItems(harness)[0]?.served;

test('a later session in any workspace starts warm until the model state expires', async (context) => {
  const { openStore } = createStateFixture(context);
  await runSession(openStore(), warmUpPredictor);
  const isServedAfterDays = (days: number, workspace?: string) =>
    isFirstItemServed(
      new ReadHarness({ tracker: createTrackerServer() }, { models: getPersistentModels(openStore(days), workspace) }),
    );
  expect([isServedAfterDays(0), isServedAfterDays(7), isServedAfterDays(0, '/other'), isServedAfterDays(31)]).toEqual([
    true,
    true,
    true,
    false,
  ]);
});

test('another server of the same name starts cold', async (context) => {
  const { openStore } = createStateFixture(context);
  const createHarness = (store: ModelStore, digest: string) =>
    new ReadHarness(
      { tracker: createTrackerServer() },
      { models: getPersistentModels(store, '/shop', (name) => `${name}#${digest}`) },
    );
  const store = openStore();
  warmUpPredictor(createHarness(store, 'a1'));
  await store.save();
  expect(['a1', 'b2'].map((digest) => isFirstItemServed(createHarness(openStore(), digest)))).toEqual([true, false]);
});

test('a model learned from history applies to the live server of the same name', async (context) => {
  const { openStore } = createStateFixture(context);
  await runSession(openStore(), warmUpPredictor);
  const harness = new ReadHarness(
    { tracker: createTrackerServer({ identity: 'tracker#a1' }) },
    { models: getPersistentModels(openStore()) },
  );
  expect(isFirstItemServed(harness)).toBe(true);
});

test('prompt data flows and constants apply only in the workspace whose real calls showed them', async (context) => {
  const { openStore } = createStateFixture(context);
  const requestItem = (harness: ReadHarness, round: number) => {
    harness.sendPrompt(`Fix ENG-${round * 31 + 4}`);
    const { served } = harness.call('tracker.get_item', { id: `ENG-${round * 31 + 4}` });
    return [served, harness.call('tracker.list_items', { query: 'team-red' }).served];
  };
  const servers = { tracker: createTrackerServer({ tools: { list_items: () => 'none' } }) };
  const store = openStore();
  repeatTimes(10, (round) => requestItem(new ReadHarness(servers, { models: getPersistentModels(store) }), round));
  await store.save();
  const [sameWorkspace, otherWorkspace] = ['/shop', '/other'].map(
    (path) => new ReadHarness(servers, { models: getPersistentModels(openStore(), path) }),
  );
  expect(requestItem(sameWorkspace as ReadHarness, 20)).toEqual([true, true]);
  expect(requestItem(otherWorkspace as ReadHarness, 20)).toEqual([false, false]);
  expect(otherWorkspace?.prefetches).toEqual([]);
});

test('the counts of concurrent sessions are summed', async (context) => {
  const { openStore } = createStateFixture(context);
  const stores = repeatTimes(4, () => openStore());
  for (const store of stores)
    repeatTimes(2, () =>
      listAndReadItems(new ReadHarness({ tracker: createTrackerServer() }, { models: getPersistentModels(store) })),
    );
  await Promise.all(stores.map((store) => store.save()));
  expect(stores.flatMap((store) => [...store.errors])).toEqual([]);
  expect(openStore().getServerState('tracker').listPatterns()).toEqual([
    { pattern: 'get_item takes id from list_items', evidence: 24 },
  ]);
});

test('a pattern that many concurrent sessions learned can still be unlearned', async (context) => {
  const { openStore } = createStateFixture(context);
  const stores = repeatTimes(12, () => openStore());
  for (const store of stores)
    warmUpPredictor(new ReadHarness({ tracker: createTrackerServer() }, { models: getPersistentModels(store) }));
  for (const store of stores) await store.save();
  const harness = new ReadHarness({ tracker: createTrackerServer() }, { models: getPersistentModels(openStore()) });
  expect(isFirstItemServed(harness)).toBe(true);
  const prefetchCounts = repeatTimes(40, (round) => {
    harness.sendPrompt('Only list them');
    harness.call('tracker.list_items', { query: `q${round}` });
    harness.wait(2000);
    return harness.prefetches.length;
  });
  expect(prefetchCounts[39]).toBe(prefetchCounts[25]);
});

test('counts halve in two weeks', async (context) => {
  const { openStore } = createStateFixture(context);
  await runSession(openStore(), warmUpPredictor);
  expect([0, 14].map((days) => openStore(days).getServerState('tracker').listPatterns()[0]?.evidence)).toEqual([
    24, 12,
  ]);
});

test('the store evicts unused models to stay within maxBytes', async (context) => {
  const { openStore } = createStateFixture(context, 65_536);
  for (let round = 0; round < 6; round++) {
    const store = openStore();
    for (let row = 0; row < 3000; row++) store.getWorkspaceState(`/w${round}`).add(`row ${row}`, [1]);
    await store.save();
  }
  await runSession(openStore(), warmUpPredictor);
  expect(
    openStore()
      .listModels()
      .models.reduce((sum, { bytes }) => sum + bytes, 0),
  ).toBeLessThanOrEqual(65_536);
  expect(await runSession(openStore(), isFirstItemServed)).toBe(true);
});

test('the in-memory state evicts the smallest rows beyond 100,000', () => {
  const modelState = new ModelState([['frequent', [50]]]);
  for (let row = 0; row < 130_000; row++) modelState.add(`row ${row}`, [0.1]);
  expect([...modelState.entries()].length).toBeLessThanOrEqual(100_000);
  expect(modelState.get('frequent')).toEqual([50]);
});

test('no result, prompt or secret reaches the disk', async (context) => {
  const { openStore, settings } = createStateFixture(context);
  const token = `ghp_${'a1B2'.repeat(9)}`;
  const list_items = () => ({
    items: [
      { id: 'zebra', kind: 'quokka' },
      { id: 'walrus', kind: 'gecko' },
    ],
    'Narwhal Key': 1,
  });
  const store = openStore();
  repeatTimes(6, () => {
    const harness = new ReadHarness(
      { tracker: createTrackerServer({ tools: { list_items } }) },
      { models: getPersistentModels(store) },
    );
    harness.sendPrompt('Why is the ocelot budget so late? See LEMUR-7.');
    harness.call('tracker.list_items', { query: 'ocelot budget so late', state: 'open', password: 'heron.zebra' });
    harness.call('tracker.get_item', { id: 'zebra', note: token, login: { password: 'pelican9' } });
    harness.call('tracker.get_item', { id: 'LEMUR-7', url: 'https://me:ibis@db.test/zebra' });
  });
  await store.save();
  const stored = Object.values(readFiles(settings.state.path)).join();
  expect(stored).toContain('open');
  expect(stored).not.toMatch(/zebra|quokka|walrus|gecko|narwhal|ocelot|lemur|heron|pelican|ibis|ghp_/i);
});

test('a credential in a prompt is never prefetched as an identifier', () => {
  const harness = new ReadHarness({ tracker: createTrackerServer() });
  const requestItem = (id: string) => [harness.sendPrompt(`Look up \`${id}\``), harness.wait(1000)];
  repeatTimes(8, (round) => [
    requestItem(`key_${round * 7}a`),
    harness.call('tracker.get_item', { id: `key_${round * 7}a` }),
  ]);
  requestItem('key_99a');
  requestItem(`ghp_${'a1B2'.repeat(9)}`);
  expect(harness.prefetches.at(-1)?.args).toEqual({ id: 'key_99a' });
});

test.each([
  ['hunter2', 'dbPassword', true],
  ['anything', 'api_key', true],
  ['https://x.test/?token=abcdef123', 'url', true],
  ['[{"pwd":"hunter2"}]', 'accounts', true],
  ['Server=db;Pass=hunter2', 'connection', true],
  ['bypass=caching', 'options', false],
  ['k3J9xQ2mZp7Lw4Rt8Vn1Bc5Y', 'id', true],
  ['refs/heads/feature-checkout-redesign', 'ref', false],
  ['is:open label:bug', 'query', false],
  ['100', 'max_tokens', false],
])('%s as %s looks secret: %s', (value, name, secret) => {
  expect(isLikelySecret(value, name)).toBe(secret);
});
