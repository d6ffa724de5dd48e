import { once } from 'node:events';
import { get } from 'node:http';
import { expect, test } from 'vitest';
import { startExplorer } from '../harness/explorer.ts';
import { createFixture } from '../harness/fixture.ts';
import { createCheck, RecordedSession } from '../harness/recorded-session.ts';

test('the server listens on loopback, and requires its token and a loopback host name', async (context) => {
  const { env, state } = createFixture(context);
  new RecordedSession(state).recordServed(createCheck(['npm', 'test']), 100).end();
  const url = new URL(await startExplorer(context, env));
  const fetchStatus = async (path: string, init?: RequestInit) => (await fetch(new URL(path, url), init)).status;
  expect(url.hostname).toBe('127.0.0.1');
  for (const path of ['/', '/page.js', '/api/sessions', '/api/overview']) {
    const queries = ['', `?token=${'0'.repeat(48)}`, '?launchToken=', url.search];
    expect(await Promise.all(queries.map((query) => fetchStatus(path + query)))).toEqual([403, 403, 403, 200]);
  }
  expect(await fetchStatus(`/api/trace${url.search}&id=../cleared`)).toBe(404);
  expect(await fetchStatus(`/api/sessions${url.search}`, { method: 'POST' })).toBe(405);
  const [response] = await once(get(url, { headers: { host: 'elsewhere.test' } }), 'response');
  expect(response.resume().statusCode).toBe(403);
});

test('the error for a port in use names the port', async (context) => {
  const { env } = createFixture(context);
  const { port } = new URL(await startExplorer(context, env));
  await expect(startExplorer(context, env, '--port', port)).rejects.toThrow(`Cannot listen on port ${port}`);
});
