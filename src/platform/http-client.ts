import { readFileSync } from 'node:fs';
import http, { type IncomingMessage, type OutgoingHttpHeaders, type RequestOptions } from 'node:http';
import { getProxyForUrl } from 'proxy-from-env';
import manifest from '../../package.json' with { type: 'json' };
import { getErrorCode, getErrorMessage } from '../util/errors.ts';
import { isLoopback } from './loopback.ts';

export interface HttpRequest {
  method: string;
  headers?: OutgoingHttpHeaders;
  body?: Uint8Array | string;
  signal?: AbortSignal;
}

export interface HttpTransport {
  request: typeof http.request;
  options: RequestOptions;
}

const maxRedirects = 5;
/** Idle connections are closed before most load balancers drop them, because a request is never retried. */
const poolOptions = { keepAlive: true, timeout: 30_000 };
/** Node itself reads `NODE_EXTRA_CA_CERTS`. */
export const caVariables = ['SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'REQUESTS_CA_BUNDLE', 'CODEX_CA_CERTIFICATE'];
const pemCertificatePattern = /-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE)-----[^-]*-----END \1-----/g;
const transports = new Map<string, HttpTransport>();
let trustStoreLoaded: Promise<void> | undefined;

/**
 * Sends one request with the proxy and CAs from the environment, and resolves when the response headers arrive.
 * Follows 307 and 308 only within the origin, so that headers never reach another origin.
 */
export async function sendHttpRequest(url: URL, { body, ...init }: HttpRequest): Promise<IncomingMessage> {
  // Some gateways reject a request without a User-Agent header.
  init.headers = { 'user-agent': `${manifest.name}/${manifest.version}`, ...init.headers };
  const { request, options } = await getTransport(url);
  for (let currentUrl = url, redirectCount = 0; ; redirectCount++) {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(currentUrl, { ...options, ...init }, resolve)
        .on('error', reject)
        .end(body);
    });
    const { statusCode, headers } = response;
    if ((statusCode !== 307 && statusCode !== 308) || !headers.location) return response;
    currentUrl = new URL(headers.location, currentUrl);
    if (currentUrl.origin !== url.origin || redirectCount === maxRedirects) return response;
    response.resume();
  }
}

/** Returns the message of `error`, with a hint for an untrusted certificate. */
export function describeHttpError(error: unknown): string {
  const isUntrusted = /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/.test(String(getErrorCode(error)));
  const hint = isUntrusted ? '. To trust a private CA, name its file in NODE_EXTRA_CA_CERTS.' : '';
  return `${getErrorMessage(error) || getErrorCode(error)}${hint}`;
}

/** The transport for the origin of `url`, with its connection pool. */
export async function getTransport(url: URL): Promise<HttpTransport> {
  const proxy = getProxy(url);
  const isSecure = url.protocol === 'https:';
  if (isSecure || proxy?.protocol === 'https:') {
    trustStoreLoaded ??= loadTrustStore();
    await trustStoreLoaded;
  }
  const { request, Agent } = isSecure ? await import('node:https') : http;
  return transports.getOrInsertComputed(url.origin, () => {
    const proxyEnv = proxy && { http_proxy: proxy.href, https_proxy: proxy.href };
    return { request, options: { agent: new Agent({ ...poolOptions, proxyEnv }) } };
  });
}

/** Node ignores `ALL_PROXY`, a SOCKS URL and a URL without a scheme, and would then connect directly. */
function getProxy(url: URL): URL | undefined {
  // A proxy would connect to its own loopback interface.
  if (isLoopback(url.host)) return undefined;
  const value = getProxyForUrl(url.href);
  if (!value) return undefined;
  const proxy = URL.parse(value);
  if (proxy?.protocol !== 'http:' && proxy?.protocol !== 'https:')
    throw new Error('the proxy in the environment must be an http:// or https:// URL');
  return proxy;
}

/** Sets the process-wide default, because an agent's TLS options do not apply to its connection to an https:// proxy. */
async function loadTrustStore(): Promise<void> {
  const { getCACertificates, setDefaultCACertificates } = await import('node:tls');
  const { X509Certificate } = await import('node:crypto');
  const paths = new Set(caVariables.flatMap((name) => process.env[name] || []));
  const certificates = new Set([...getCACertificates('default'), ...getCACertificates('system')]);
  for (const path of paths) {
    // A stale variable of another tool must not break connections to public servers.
    try {
      const blocks = readFileSync(path, 'latin1').match(pemCertificatePattern);
      if (!blocks) throw new Error('the file contains no PEM certificate');
      for (const block of blocks) certificates.add(new X509Certificate(block).toString());
    } catch (error) {
      console.error(`speculate: cannot read the certificates in ${path}: ${getErrorMessage(error)}`);
    }
  }
  setDefaultCACertificates([...certificates]);
}
