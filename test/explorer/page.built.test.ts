import { join } from 'node:path';
import type { Browser } from 'playwright-core';
import { afterAll, expect, type TestContext, test } from 'vitest';
import { clearStoredData } from '../../src/stats/stored-data.ts';
import { chromiumPath, launchBrowser, startExplorer } from '../harness/explorer.ts';
import { writeFiles } from '../harness/files.ts';
import { createFixture, type Fixture } from '../harness/fixture.ts';
import { createCheck, createRead, createSettings, RecordedSession } from '../harness/recorded-session.ts';
import { requireTool } from '../harness/requirements.ts';
import { ClaudeTranscript } from '../harness/transcripts.ts';

const npmTest = createCheck(['npm', 'test']);
let browser: Promise<Browser> | undefined;

afterAll(async () => (await browser)?.close());

/** Opens the explorer in Chromium. The test fails if the page reports an error or sends a request to another host. */
async function openExplorer(context: TestContext, { env }: Fixture, ...args: string[]) {
  browser ??= launchBrowser(requireTool(context, 'chromium', chromiumPath));
  const url = await startExplorer(context, env, ...args);
  const page = await (await browser).newPage();
  const errors: string[] = [];
  page.on('pageerror', ({ message }) => errors.push(message));
  page.on('console', (message) => /policy|trusted/i.test(message.text()) && errors.push(message.text()));
  page.on('request', (request) => new URL(request.url()).host !== new URL(url).host && errors.push(request.url()));
  context.onTestFinished(async () => {
    await page.close();
    expect(errors).toEqual([]);
  });
  await page.goto(url);
  const getCard = (name: string) => page.getByRole('region', { name });
  const expectText = (selector: string, text: string) =>
    expect.poll(() => page.locator(selector).innerText()).toContain(text);
  return { page, getCard, expectText, openSession: () => page.locator('nav a[title]').first().click() };
}

function recordEveryOutcome(state: string): void {
  new RecordedSession(state)
    .recordPrompt()
    .advanceTime(1000)
    .recordMiss(npmTest, 3000)
    .recordEdit()
    .recordDiscard(npmTest, 2000, { reason: 'stale', detail: 'src/total.ts' })
    .recordEdit()
    .recordServed(npmTest, 3000)
    .recordEdit()
    .recordServed(npmTest, 3000, 2000)
    .recordServed(createRead('tracker', 'get_issue', { id: 7 }), 1000)
    .end();
}

test('the overview and the timeline show the details of each job, by mouse and by keyboard', async (context) => {
  const fixture = createFixture(context);
  recordEveryOutcome(fixture.state);
  const { page, getCard, expectText, openSession } = await openExplorer(context, fixture);
  await expectText('.totals', '6.0 s');
  expect(await getCard('By project').innerText()).toMatch(/shop\s+6\.0 s\s+75%\s+2\.0 s/);
  expect(await getCard('By command').innerText()).toMatch(/npm test\s+5\.0 s/);
  expect(await getCard('By server').innerText()).toMatch(/tracker\s+1\.0 s/);
  expect(await getCard('By day').locator('.day').count()).toBeGreaterThan(0);

  await openSession();
  await page.locator('.bar.job.waste').click();
  for (const text of ['ollows an edit', '82%', 'src/total.ts']) await expectText('.details', text);
  expect(await page.locator('.lanes').innerText()).toMatch(/Model\s+Agent calls\s+Check jobs\s+Read jobs/);
  expect(await page.locator('.plot .epoch').count()).toBe(3);

  await page.keyboard.press('End');
  await expectText('.details', '1.0 s of wait removed');
  await page.keyboard.press('Home');
  await expectText('.details', 'o call of this kind was predicted');
  const getBarWidth = async () => (await page.locator('.bar.miss .body').boundingBox())?.width ?? 0;
  const initialWidth = await getBarWidth();
  await page.keyboard.press('+');
  await expect.poll(getBarWidth).toBeCloseTo(initialWidth * 2, -1);
  await page.keyboard.press('0');
  await expect.poll(getBarWidth).toBeCloseTo(initialWidth, -1);
});

test('outcomes differ in shape, both themes apply, and a narrow window does not scroll horizontally', async (context) => {
  const fixture = createFixture(context);
  recordEveryOutcome(fixture.state);
  const { page, expectText, openSession } = await openExplorer(context, fixture);
  await page.setViewportSize({ width: 380, height: 800 });
  await expectText('.totals', '6.0 s');
  const getPageWidth = () => page.evaluate('document.documentElement.scrollWidth');
  await expect.poll(getPageWidth).toBe(380);
  await openSession();
  await expectText('.items', 'Wasted');
  await expect.poll(getPageWidth).toBe(380);
  const listShapesScript = `[...document.querySelectorAll('.items svg')].map((mark) => mark.innerHTML.replace(/class=".*?"/g, ''))`;
  expect(new Set(await page.evaluate<string[]>(listShapesScript)).size).toBe(4);

  const getTextColor = () => page.evaluate('getComputedStyle(document.body).color');
  const lightColor = await getTextColor();
  await page.emulateMedia({ colorScheme: 'dark' });
  expect(await getTextColor()).not.toBe(lightColor);
  await page.getByRole('button', { name: 'Light' }).click();
  await expect.poll(getTextColor).toBe(lightColor);
});

test('recorded HTML is rendered as text', async (context) => {
  const fixture = createFixture(context);
  const html = '</title></text><b><img src onerror ="document.title = 1"><script>document.title = 1</script>';
  new RecordedSession(fixture.state, { workspace: '/code/<b><img src>', client: html })
    .recordDiscard(createCheck(['npm', 'test', '--', html]), 1000, { reason: 'stale', detail: html })
    .recordServed(createRead(html, html, { [html]: 1 }), 1000)
    .end();
  const { page, expectText, openSession } = await openExplorer(context, fixture);
  const injected = page.locator('body img:not(.brand img), body script');
  await expectText('main', `npm test -- '${html}'`);
  expect(await injected.count()).toBe(0);
  await openSession();
  await page.locator('.bar.job.waste').click();
  await expectText('.details .item-name', `npm test -- '${html}'`);
  await page.locator('.bar.job.hit').click();
  await expectText('.details', `${html}: #`);
  expect([await injected.count(), await page.title()]).toEqual([0, 'Speculate']);
});

test('the page starts empty, follows a live session, and detects a clear', async (context) => {
  const fixture = createFixture(context);
  const { page, expectText, openSession } = await openExplorer(context, fixture);
  await expectText('main', 'speculate run claude');
  const session = new RecordedSession(fixture.state).recordServed(npmTest, 2000);
  await openSession();
  await expectText('h1', 'Live');
  await expectText('.totals', '2.0 s');
  session.recordServed(npmTest, 1500).end();
  await expectText('.totals', '3.5 s');
  await expect.poll(() => page.locator('.live').count()).toBe(0);
  clearStoredData(createSettings(fixture.state));
  await expectText('main', 'Session not found');
});

test("a replay of the user's history is shown as an estimate", async (context) => {
  const fixture = createFixture(context, { 'package.json': '{"scripts":{"test":"vitest run"}}' });
  const { text } = new ClaudeTranscript('one', fixture.project).addPrompt('Fix the cart.').addEditLoop(20);
  writeFiles(join(fixture.home, '.claude/projects/shop'), { 'one.jsonl': text });
  const { expectText, openSession } = await openExplorer(context, fixture, '--replay');
  await expectText('main', 'An estimate');
  await openSession();
  await expectText('.items', 'Join');
});
