import { expect, test } from 'vitest';
import { getServerName } from '../../src/mcp/transport/target.ts';

test.for([
  ['npx -y @upstash/context7-mcp@latest', 'context7-mcp'],
  ['docker run -i --rm -e GITHUB_TOKEN ghcr.io/github/github-mcp-server', 'github-mcp-server'],
  ['docker run -i -v /home/jo/notes:/data --network host mcp/memory', 'memory'],
  ['uv --directory /home/jo/tools run --with httpx weather.py', 'weather'],
] as const)('`%s` is named %s', ([line, name]) => {
  expect(getServerName({ command: line.split(' ') }, {})).toBe(name);
});
