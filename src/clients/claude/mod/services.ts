import type { ClientDecision, ModCalls } from '../protocol.ts';
import type { ModApi, ToolCheckResult } from './api.ts';
import type { ModPrefetches } from './prefetches.ts';

/** Whether a rule, hook, plugin or policy made the decision. Otherwise `ask` means only that no rule matched. */
export function isExplicit({ rule, hook, plugin, setting, ceiling = 'allow' }: ToolCheckResult): boolean {
  return Boolean(rule ?? hook ?? plugin ?? setting) || ceiling !== 'allow';
}

/** Returns the matchers of the tool hooks, and the enabled plugins. Hook commands may hold secrets, and are omitted. */
async function readHookSettings(api: ModApi): Promise<ClientDecision['settings']> {
  const [{ hooks = {}, enabledPlugins }, loadedPlugins = []] = await Promise.all([
    api.settings.read(),
    api.state.listPlugins().catch(() => undefined),
  ]);
  const matchers = Object.entries(hooks)
    .filter(([event]) => event.includes('ToolUse'))
    .map(([event, groups]) => [event, groups.map(({ matcher }) => ({ matcher }))]);
  // `enabledPlugins` omits synced plugins and those given with `--plugin-dir`.
  const pluginEntries = loadedPlugins
    .filter(({ scope, state }) => scope !== 'builtin' && state !== 'disabled')
    .map(({ name, scope }) => [`${name}@${scope}`, true]);
  return {
    hooks: Object.fromEntries(matchers),
    enabledPlugins: { ...enabledPlugins, ...Object.fromEntries(pluginEntries) },
  };
}

/** Creates the handlers for the sidecar's requests, which need the client's API. */
export function createModCalls(api: ModApi, prefetches: ModPrefetches): Omit<ModCalls, 'suppressElicitation'> {
  const children = new Map<number, Promise<{ token: unknown }>>();
  return {
    async check(tool, input) {
      const [result, settings] = await Promise.all([api.tool.check({ tool, input }), readHookSettings(api)]);
      return { decision: result.decision, explicit: isExplicit(result), settings };
    },
    fetch: (job, tool, args) => prefetches.fetch(job, tool, args),
    drop: (job) => void prefetches.takeResult(job),
    getVersion: async () => (await api.session.version()).version,
    isSandboxed: () =>
      api.process.run(['true'], { sandbox: true }).then(
        () => true,
        () => false,
      ),
    async launch(id, argv) {
      const child = api.process.open({ argv, sandbox: true });
      children.set(id, child);
      try {
        const { token } = await child;
        while (!('exit' in (await api.process.read({ token }))));
      } finally {
        children.delete(id);
      }
    },
    kill: (id) =>
      void children
        .get(id)
        ?.then(({ token }) => api.process.close({ token }))
        .catch(() => {}),
    runShell: async (command) => void (await api.tool.call({ tool: 'Bash', command })),
    tell: (text) => api.ui.log(text),
  };
}
