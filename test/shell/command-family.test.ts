import { expect, test } from 'vitest';
import { getCommandFamily } from '../../src/shell/command-family.ts';
import { parseCheck } from '../../src/shell/shell-call.ts';

function parseFamily(text: string): string {
  const check = parseCheck(text, '/app', 'test');
  if (!check) throw new Error(`${text} is not a check`);
  return getCommandFamily(check);
}

test.each([
  ['npm test', 'npm test -- test/a.test.ts -t "adds up"'],
  ['npx vitest run', 'npx vitest run auth /app/src/a.spec.ts'],
  ['uv run pytest -q', 'uv run pytest -q tests/test_a.py::test_b -k "a or b"'],
  ['go test -v -timeout 60s ./...', 'go test -v -timeout 60s ./cmd/a -run=TestA'],
  ['cargo test --lib', 'cargo test --lib parser::tests'],
  ['node --test', 'node --test a.test.js'],
  ['mvn test', 'mvn -Dtest=ATest test'],
  ['./gradlew test', './gradlew test --tests a.BTest'],
  ['dotnet test', 'dotnet test --filter Name~A'],
  ['A=1 B=2 pytest', 'B=2 A=1 pytest tests'],
])('%s and %s are in the same family', (firstCommand, secondCommand) =>
  expect(parseFamily(secondCommand)).toBe(parseFamily(firstCommand)),
);

test.each([
  ['npm test', 'npm run test:e2e'],
  ['npm test', 'npm test --prefix other/'],
  ['npm test', 'npm test -- deploy'],
  ['npm test', 'NODE_OPTIONS=--require=./x npm test'],
  ['A=1 npm test', 'A=2 npm test'],
  ['env A=1 npm test', 'env A=2 npm test'],
  ['vitest', 'vitest bench'],
  ['vitest run --config a.test.ts', 'vitest run --config b.test.ts'],
  ['jest --setupFiles test/a.js', 'jest --setupFiles test/a.js test/b.js'],
  ['node --test', 'node --test scripts/deploy.js'],
  ['pytest', 'pytest /tmp/test_a.py'],
  ['pytest', 'pytest tests/../../test_a.py'],
  ['pytest', 'pytest @args'],
  ['pytest -p a', 'pytest -p b'],
  ['go test', 'go test example.com/other/pkg'],
  ['go test -exec ./a', 'go test -exec ./b'],
  ['dotnet test -s test/a', 'dotnet test -s test/b'],
  ['make test', 'make test -k lint'],
  ['make test', 'make test CMD=x'],
  ['./verify', './verify a.test.ts'],
])('%s and %s are in different families', (firstCommand, secondCommand) =>
  expect(parseFamily(secondCommand)).not.toBe(parseFamily(firstCommand)),
);

test('a family contains no inline value', () => {
  expect(parseFamily('TOKEN=hunter2 env KEY=swordfish npm test')).not.toMatch(/hunter2|swordfish/);
});
