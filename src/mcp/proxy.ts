import type { PrefetchOptions } from './prefetch/host-client.ts';
import { PrefetchInterceptor } from './prefetch/interceptor.ts';
import type { ProxyHandle } from './relay.ts';
import { loadConnector } from './transport/connector.ts';
import type { HttpProxyHandle } from './transport/http-downstream.ts';
import { serveStdio } from './transport/stdio-downstream.ts';
import type { ServerTarget } from './transport/upstream.ts';

/** Proxies `target` for the client on stdin and stdout. Without `prefetch`, messages are only relayed. */
export async function wrapOnStdio(target: ServerTarget, prefetch?: PrefetchOptions): Promise<ProxyHandle> {
  const interceptor = prefetch && new PrefetchInterceptor(prefetch, target);
  return bindInterceptorLifetime(serveStdio(await loadConnector(target), interceptor), interceptor);
}

/** Proxies `target` at a loopback URL. Without `prefetch`, messages are only relayed. */
export async function wrapOnHttp(target: ServerTarget, prefetch?: PrefetchOptions): Promise<HttpProxyHandle> {
  const { serveHttp } = await import('./transport/http-downstream.ts');
  const interceptor = prefetch && new PrefetchInterceptor(prefetch, target);
  const connect = await loadConnector(target);
  return bindInterceptorLifetime(
    await serveHttp({ connect, interceptor, isStdioServer: 'command' in target }),
    interceptor,
  );
}

/** Returns `proxy` with a `close` method that also closes `interceptor`. */
function bindInterceptorLifetime<T extends ProxyHandle>(proxy: T, interceptor?: PrefetchInterceptor): T {
  return { ...proxy, close: async () => void (await Promise.all([interceptor?.close(), proxy.close()])) };
}
