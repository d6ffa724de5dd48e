interface ExpectedFailure {
  revision: string;
  route: string;
  scenario: string;
  checks: string[];
  reason: string;
}

/** A run fails if an unlisted check fails, or if a listed check passes. */
export const expectedFailures: ExpectedFailure[] = [
  {
    revision: '2025-11-25',
    route: 'direct',
    scenario: 'server-sse-polling',
    checks: ['server-sse-priming-event', 'server-sse-retry-field'],
    reason: 'Warnings in an unscored scenario: the fixture cannot resume a stream, which is optional.',
  },
  {
    revision: '2026-07-28',
    route: 'HTTP to stdio',
    scenario: 'server-stateless',
    checks: ['sep-2575-server-unsupported-version-error', 'sep-2575-http-server-unsupported-version-400'],
    reason: 'On stdio, the SDK stops checking versions after the first request, and the proxy relays its response.',
  },
];
