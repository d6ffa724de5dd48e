import { expect, test } from 'vitest';
import { getServerLocation } from '../../src/host/ipc/connect.ts';

test.for([
  ['http://localhost:64342/mcp', 'local'],
  ['http://127.0.1.1/mcp', 'local'],
  ['http://[::1]:3000/mcp', 'local'],
  ['https://example.com/mcp', 'remote'],
  ['https://127.0.0.1.example.com/mcp', 'remote'],
] as const)('a server at %s is %s', ([url, expectedLocation]) => {
  expect(getServerLocation({ url })).toBe(expectedLocation);
});
