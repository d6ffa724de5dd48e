// Determines whether a relay reaches a URL by the same route as Codex.
import { existsSync, readFileSync } from 'node:fs';
import { BlockList, isIP } from 'node:net';
import { join } from 'node:path';
import { parseEnv } from 'node:util';
import { getProxyForUrl } from 'proxy-from-env';
import type { Settings } from '../../../engine/settings.ts';
import { caVariables } from '../../../platform/http-client.ts';
import { isLoopback } from '../../../platform/loopback.ts';
import { getErrorMessage } from '../../../util/errors.ts';
import type { ResolvedConfig } from '../config.ts';
import { getProbeResult } from './probe-cache.ts';

const networkVariable = /_proxy$|_cert|_ca_bundle$/i;
/** Every variable from which a relay or a wrapper takes the path of its CAs. */
export const certificateVariables = [...caVariables, 'NODE_EXTRA_CA_CERTS', 'SSL_CERT_DIR'];

/** Returns the reason if Codex's proxy or CAs may differ from those in `process.env`. */
export function getNetworkOverrideReason({ codexHome, config }: ResolvedConfig): string | undefined {
  if (config.features?.respect_system_proxy) return 'respect_system_proxy lets the system choose the proxy';
  return isSetInDotEnv(codexHome, networkVariable) ? "Codex's .env file sets a proxy or a certificate" : undefined;
}

/** Whether `$CODEX_HOME/.env`, which overrides Codex's environment, sets a variable whose name matches `pattern`. */
export function isSetInDotEnv(codexHome: string, pattern: RegExp): boolean {
  const path = join(codexHome, '.env');
  return existsSync(path) && Object.keys(parseEnv(readFileSync(path, 'utf8'))).some((name) => pattern.test(name));
}

/** Returns a reason if Codex connects to `url` directly, whereas a relay would send its headers to the proxy. */
export function getProxyMismatchReason(url: string): string | undefined {
  const { host = '', hostname = '' } = URL.parse(url) ?? {};
  return !isLoopback(host) && getProxyForUrl(url) && isInNoProxy(hostname)
    ? `NO_PROXY matches ${hostname} only by Codex's rules; add the exact host name`
    : undefined;
}

/** Codex's rules: a domain also matches its subdomains, and an IP address matches only an address or a subnet. */
export function isInNoProxy(hostname: string, { NO_PROXY, no_proxy } = process.env): boolean {
  const host = hostname.replace(/^\[|\]$/g, '');
  const family = isIP(host) === 6 ? 'ipv6' : 'ipv4';
  return (NO_PROXY ?? no_proxy ?? '').split(',').some((text) => {
    const entry = text.trim().toLowerCase();
    if (!isIP(host)) return entry === '*' || `.${host}`.endsWith(entry.replace(/^\.?/, '.'));
    const [address = '', prefix] = entry.split('/');
    const subnet = new BlockList();
    try {
      if (prefix) subnet.addSubnet(address, Number(prefix), family);
      else subnet.addAddress(address, family);
    } catch {
      // `entry` is a domain, or an address of the other family.
    }
    return subnet.check(host, family);
  });
}

/** Returns the reason if a relay cannot connect to `url`. The probe is a HEAD request without credentials. */
export async function getUnreachableReason(url: URL, settings: Settings): Promise<string | undefined> {
  // Neither a proxy nor a certificate is involved.
  if (url.protocol === 'http:' && isLoopback(url.host)) return undefined;
  const error = await getProbeResult(settings, {
    fileName: 'codex-routes.json',
    key: getRouteCacheKey(url),
    fallback: `${url.host} has not responded`,
    async run() {
      const { verifyRoute } = await import('../../../integration/model-relay/relay.ts');
      return verifyRoute(url).then(() => '', getErrorMessage);
    },
  });
  return error ? `for Speculate's relay, ${error}` : undefined;
}

/** Contains only origins and CA paths, because a secret could be brute-forced from the key's stored hash. */
export function getRouteCacheKey(url: URL): string {
  const proxyOrigin = URL.parse(getProxyForUrl(url.href))?.origin;
  return JSON.stringify([url.origin, proxyOrigin, ...certificateVariables.map((name) => process.env[name])]);
}
