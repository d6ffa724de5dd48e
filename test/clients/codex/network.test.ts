import { afterEach, expect, test, vi } from 'vitest';
import { getRouteCacheKey, isInNoProxy } from '../../../src/clients/codex/launch/network.ts';

afterEach(() => vi.unstubAllEnvs());

function getKeyWithEnv(env: Record<string, string>, url = 'https://mcp.test/mcp'): string {
  vi.unstubAllEnvs();
  for (const name of Object.keys(process.env)) if (/proxy|cert|_ca_/i.test(name)) vi.stubEnv(name, undefined);
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return getRouteCacheKey(new URL(url));
}

test.for<[Record<string, string>, string?]>([
  [{ HTTPS_PROXY: 'http://secret:secret@proxy.test:3128/secret?secret#secret' }],
  [{ https_proxy: 'secret:secret@proxy.test:3128' }],
  [{ ALL_PROXY: 'socks5://secret:secret@proxy.test' }],
  [{ HTTPS_PROXY: 'http://secret:se/cret@proxy.test' }],
  [{ CLIENT_CERT_PASSWORD: 'secret', OTHER_PROXY: 'secret' }],
  [{}, 'https://secret:secret@mcp.test/secret?key=secret'],
])('the cache key of a route contains no secret: %j %s', ([env, url]) => {
  expect(getKeyWithEnv(env, url)).not.toContain('cret');
});

test('the cache key of a route changes with the origin, the proxy and the CAs', () => {
  const keys = [
    getKeyWithEnv({}),
    getKeyWithEnv({}, 'https://other.test/mcp'),
    getKeyWithEnv({ HTTPS_PROXY: 'http://proxy.test:1' }),
    getKeyWithEnv({ HTTPS_PROXY: 'http://proxy.test:2' }),
    getKeyWithEnv({ SSL_CERT_FILE: '/ca.pem' }),
    getKeyWithEnv({ SSL_CERT_DIR: '/certs' }),
  ];
  expect(new Set(keys).size).toBe(keys.length);
});

test.for([
  ['127.0.0.1', 'a.test, 127.0.0.1', true],
  ['127.0.0.1', '127.0.0.0/8', true],
  ['127.0.0.1', 'localhost,*,127.0.0.1:80,::1,127.0.0.0/99', false],
  ['[fd00::1]', 'fd00::/8', true],
  ['mcp.a.test', 'a.test', true],
  ['a.test', '.A.test', true],
  ['mcpa.test', 'a.test,', false],
] as const)('%s matches NO_PROXY=%s: %s', ([host, NO_PROXY, expected]) => {
  expect(isInNoProxy(host, { NO_PROXY })).toBe(expected);
});
