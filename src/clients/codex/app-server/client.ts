import type { AgentEvent } from '../../../engine/events.ts';
import type { Check, Json } from '../../../engine/operation.ts';
import type { ShellAdapter } from '../../../host/client.ts';
import { isVerifier } from '../../../verify/verifier.ts';
import type { HookCall } from '../hooks.ts';
import { CodexClient } from '../session/client.ts';
import type { ThreadUpdate } from '../session/threads.ts';

/** The adapter under `speculate app-server`. Takes events from notifications, until a hook saved by `on` arrives. */
export class AppServerClient extends CodexClient implements ShellAdapter {
  #hasHooks = false;

  /** Without hooks no shell is intercepted, so only `prefetch_verify` looks up a check. */
  canLookUp(check: Check): boolean {
    return this.#hasHooks || isVerifier(check, this.options.cwd, this.host.settings.checks);
  }

  async onNotification(event: AgentEvent): Promise<void> {
    if (this.#hasHooks) return;
    this.host.observe(event);
    if (this.threads.latestThread) await this.verifyHandler.probeEnvironment(this.threads.latestThread);
  }

  async onTurnStarted(update: ThreadUpdate): Promise<void> {
    if (this.#hasHooks) return;
    this.threads.latestThread = this.threads.updateThread(update);
    await this.verifyHandler.probeEnvironment(this.threads.latestThread);
  }

  protected override handleHook(hook: HookCall): Promise<Json> {
    this.#hasHooks = true;
    return super.handleHook(hook);
  }
}
