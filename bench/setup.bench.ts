// The wall time of whole `speculate` processes against the real clients in a temporary home, with 20 servers in each
// (15 stdio, 5 HTTP on loopback). Medians: 5 rounds of `on` and `off`, and 15 of `sync` in turn with an empty Node.
import { execa } from 'execa';
import { stringify } from 'smol-toml';
import { createUser, offlineCodexConfig } from '../test/e2e/setup/harness.ts';
import type { Scope } from '../test/harness/files.ts';
import { startMockHttpServer } from '../test/harness/mcp-server.ts';
import { computeMedian, type Metric, measureMs, sampleInterleaved } from './measure.ts';

export default async function* (scope: Scope): AsyncIterable<Metric> {
  const { url } = await startMockHttpServer(scope);
  const createServers = (http: object) =>
    Object.fromEntries(
      Array.from({ length: 20 }, (_, index) => [
        `s${index}`,
        index < 15 ? { command: 'node', args: [`s${index}.js`] } : { ...http, url: `${url}/${index}` },
      ]),
    );
  const user = createUser(scope, {
    '.codex/config.toml': `${offlineCodexConfig}sandbox_workspace_write.exclude_slash_tmp = true\n${stringify({ mcp_servers: createServers({}) })}`,
    '.claude.json': JSON.stringify({ mcpServers: createServers({ type: 'http' }) }),
  });
  const createSampler = (args: string[], expected: RegExp) => () =>
    measureMs(async () => {
      const { exitCode, all } = await user.run(...args);
      if (exitCode !== 0 || !expected.test(all)) throw new Error(`speculate ${args.join(' ')}:\n${all}`);
    });
  const off = createSampler(['off'], /restored +the server s19/);
  const on = createSampler(['on'], /added +the plugin.*wrapped +the server s19/s);
  const plain = await sampleInterleaved(5, { on, off });
  yield { name: 'on, both clients, 20 servers each', value: computeMedian(plain.on), unit: 'ms', target: 3000 };
  yield { name: 'off, the same', value: computeMedian(plain.off), unit: 'ms' };
  const wrapping = await sampleInterleaved(3, { on: createSampler(['on', '--wrap'], /s19.*s19/s), off });
  yield { name: 'on --wrap, the same', value: computeMedian(wrapping.on), unit: 'ms' };

  await on();
  const timeEmptyNode = () => measureMs(() => execa(process.execPath, ['-e', '']));
  const idle = await sampleInterleaved(15, { sync: createSampler(['sync'], /^$/), node: timeEmptyNode });
  yield { name: 'sync with nothing to do', value: computeMedian(idle.sync), unit: 'ms', target: 100 };
  yield { name: 'an empty Node process, for comparison', value: computeMedian(idle.node), unit: 'ms' };
}
