import { expect, test } from 'vitest';
import type { TraceEntry } from '../../src/engine/decisions.ts';
import { formatRedactedCommand, Redactor } from '../../src/stats/redaction.ts';
import { createCheck } from '../harness/recorded-session.ts';

test('the hash of a value is stable within a session, and differs between sessions', () => {
  const createEntry = (): TraceEntry => {
    const work = { kind: 'read', server: 'bank', tool: 'get_card', args: { pin: 1234 } } as const;
    return { at: 0, type: 'guess', work, probability: 1, why: '' };
  };
  const [firstRedactor, secondRedactor] = [new Redactor('/shop'), new Redactor('/shop')];
  expect(firstRedactor.redact(createEntry())).toEqual(firstRedactor.redact(createEntry()));
  expect(secondRedactor.redact(createEntry())).not.toEqual(firstRedactor.redact(createEntry()));
});

test('a secret in a single-dash option is redacted', () => {
  const check = createCheck(['go', 'test', '-db-pass=abc', '-test-timeout=5m']);
  expect(formatRedactedCommand(check)).toBe('go test -db-pass=*** -test-timeout=5m');
});
