import { join } from 'node:path';
import { stringify } from 'smol-toml';
import { getMemberKey } from '../../src/predict/model-state.ts';
import { GrantStore } from '../../src/store/grants.ts';
import { ModelStore } from '../../src/store/model-store.ts';
import { dayMs } from '../../src/util/format.ts';
import { createUser, offlineCodexConfig, type User } from '../../test/e2e/setup/harness.ts';
import { type Scope, writeFiles } from '../../test/harness/files.ts';
import { createSettings, RecordedSession } from '../../test/harness/recorded-session.ts';
import { ClaudeTranscript } from '../../test/harness/transcripts.ts';
import { createStdioMockCommand } from '../wrap/routes.ts';

const typicalCounts = {
  /** In each client, and in Speculate's config file. */
  servers: 5,
  tools: 50,
  files: 2000,
  /** Of about 0.5 MB and 100 calls each. */
  transcripts: 20,
  /** Of 280 events each, over 60 days. */
  sessions: 50,
  /** Rows of the workspace's model state. Ten times this is close to `state.maxBytes`. */
  rows: 5000,
  approvals: 50,
};

export type SizedUser = Awaited<ReturnType<typeof createSizedUser>>;

/** Creates a user with `scale` times the typical count of everything, and at least one. */
export async function createSizedUser(scope: Scope, scale: number) {
  const generateItems = <T>(kind: keyof typeof typicalCounts, createItem: (index: number, count: number) => T) => {
    const length = Math.max(1, typicalCounts[kind] * scale);
    return Array.from({ length }, (_, index) => createItem(index, length));
  };
  const createServers = (entry: (index: number) => object) =>
    Object.fromEntries(generateItems('servers', (index) => [`s${index}`, entry(index)]));
  const registered = createServers((index) => ({ command: 'node', args: [`s${index}.js`] }));
  const user = createUser(scope, {
    '.codex/config.toml': `${offlineCodexConfig}sandbox_workspace_write.exclude_slash_tmp = true\n${stringify({ mcp_servers: registered })}`,
    '.claude.json': JSON.stringify({ mcpServers: registered }),
  });
  const { root, project, state } = user.fixture;
  const tools = generateItems('tools', (index) => ({
    name: `get_${index}`,
    params: ['id', 'owner', 'repo', 'query', 'page', 'sort'],
  }));
  const rules = tools
    .slice(0, 5)
    .map(({ name }) => ({ trigger: 'list_items', tool: name, args: { id: '$result.id' } }));
  const config = {
    checks: { pin: { test: 'make test' } },
    servers: createServers(() => ({ deny: ['delete_*'], rules })),
  };
  writeFiles(root, { 'config.jsonc': JSON.stringify(config, null, 2) });
  writeFiles(project, {
    Makefile: 'test:\n\t@true\n',
    ...Object.fromEntries(
      generateItems('files', (index) => [`src/part-${index >> 5}/file-${index}.ts`, 'export {};\n']),
    ),
  });
  generateItems('transcripts', (index) => writeTranscript(user, index));
  generateItems('sessions', (index, count) => {
    const origin = Date.now() - (60 * dayMs * (count - index)) / count;
    new RecordedSession(state, { origin, workspace: index % 3 ? `/code/project-${index % 12}` : project })
      .recordRounds(20, index)
      .end();
  });

  const settings = createSettings(state);
  const store = new ModelStore(settings);
  const modelState = store.getWorkspaceState(project);
  generateItems('rows', (index) =>
    modelState.add(getMemberKey(`after ${index >> 4}`, `npm test -- file-${index}.test.ts`), [index / 7, 1 / 3]),
  );
  await store.save();
  await new GrantStore(settings, project).add(
    { kind: 'check-ran' },
    ...generateItems('approvals', (index) => ({
      kind: 'approved-check' as const,
      family: `${index}`,
      command: `make test-${index}`,
    })),
  );
  return { ...user, config: join(root, 'config.jsonc'), server: createStdioMockCommand(scope, { tools }) };
}

function writeTranscript({ fixture }: User, index: number): void {
  const transcript = new ClaudeTranscript(`session-${index}`, fixture.project, Date.UTC(2026, 0, 1, index * 2));
  for (let round = 0; round < 20; round++) {
    const id = `item-${index}-${round}`;
    if (round % 10 === 0) transcript.addPrompt('Fix the cart.');
    transcript
      .advanceClock(2000)
      .addCall('mcp__tracker__list_items', { query: 'open' }, 400, JSON.stringify({ items: [{ id }] }));
    transcript
      .advanceClock(2000)
      .addCall('mcp__tracker__get_item', { id }, 400, JSON.stringify({ id, title: 'Fix the cart' }));
    transcript.addCall('Read', { file_path: 'src/a.ts' }, 20, 'const a = 1;\n'.repeat(1400));
    transcript.addEditLoop(1, `npm test -- a${(index + round) % 50}.test.ts 2>&1 | tail`, '✓ adds up\n'.repeat(200));
  }
  writeFiles(fixture.home, { [`.claude/projects/shop/session-${index}.jsonl`]: transcript.text });
}
