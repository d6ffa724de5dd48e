import { describe, expect, test } from 'vitest';
import { parseCheck, parseLiteralCommands, parseShellCall } from '../../src/shell/shell-call.ts';

const cwd = '/home/ann/app';
const parseLine = (line: string) => parseShellCall(line, cwd);
const parseOnlyCheck = (line: string) => {
  const { checks } = parseLine(line);
  expect(checks).toHaveLength(1);
  return checks[0];
};
const splitCases = (text: string) => text.trim().split(/\s*(?:\n| · )\s*/);

describe('classes', () => {
  const commands = {
    test: `npm test · npm t · npm run test:unit -- a.test.ts · npm -w web test · pnpm --filter @a/b test · pnpm -r test
      pnpm vitest run · yarn test · yarn workspace web test · bun test · bun run test · npx -y vitest@4 run · vitest
      npx jest --watchAll=false · ./node_modules/.bin/jest · node node_modules/vitest/vitest.mjs run · node --test
      node --import tsx --test a.ts · node --run test · node sum.test.js · turbo run lint test · npx nx test web
      nx run web:test · nx run-many -t lint test · pytest -x · python3.12 -m pytest · uv run --with x python -m pytest
      poetry run pytest · python manage.py test · go test ./... · go -C a test · cargo +nightly test · make -j 4 test
      cargo nextest run · just test · mise run test:ci · mvn -q clean test · ./mvnw verify · ./gradlew :app:test
      ./gradlew testDebugUnitTest · gradle check · dotnet test · timeout -k 5 60 npm test · env A=1 go test · ./test.sh`,
    lint: `npm run lint · npx eslint . · pnpm biome check . · ruff check · ruff format --check . · go vet ./...
      golangci-lint run --fix=false · cargo clippy · cargo fmt --check · npm run format:check · make lint
      dotnet format --verify-no-changes · npx prettier --check . · gofmt -l .`,
    typecheck: 'npx tsc --noEmit · yarn tsc --noEmit · npm run type-check · bun run tsc:check · mypy . · cargo check',
    build: 'npm run build · tsc -b · go build ./... · cargo build --release · make · dotnet build · mvn package',
  };
  for (const [checkClass, text] of Object.entries(commands)) {
    test.each(splitCases(text))(`%s is ${checkClass}`, (line) =>
      expect(parseOnlyCheck(line)?.check.class).toBe(checkClass),
    );
  }

  test.each(
    splitCases(`npm run test:watch · npm test -- --watch · jest --watchAll · vitest watch · vitest --ui · tsc -w · npm start
      npm run dev · vite · cargo watch -x test · dotnet watch test · gradle -t test · npm ci · npm install · yarn
      pnpm add -D vitest · pip install pytest · mvn install · make test deploy · make install · npm run build:publish
      eslint --fix . · npm run lint:fix · npm run lint -- --fix · biome check --write · ruff format · cargo fmt · black .
      prettier -w . · gofmt -w . · jest -u · go test -fuzz=X · make clean · tsc --version · pytest --help · echo npm test
      command -v pytest · node deploy.js --test · python run.py -m pytest · git commit -m "npm test" · test -f a`),
  )('%s is not a check', (line) => expect(parseLine(line).checks).toEqual([]));
});

describe('a check in its line', () => {
  test('retains its argv, directory and streams', () => {
    const { checks } = parseLine(`cd pkg && CI='a b' timeout 60 npm run "lint" && npm test 2>&1 | tail`);
    expect(checks.map(({ check }) => check)).toMatchObject([
      { argv: ['timeout', '60', 'npm', 'run', 'lint'], env: { CI: 'a b' }, cwd: `${cwd}/pkg`, sink: 'client' },
      { argv: ['npm', 'test'], env: {}, cwd: `${cwd}/pkg`, streams: 'merged', sink: 'pipe', text: 'npm test' },
    ]);
    expect(checks[0]?.check.text).toBe(`CI='a b' timeout 60 npm run "lint"`);
  });

  test.each([
    ['(cd a); make', cwd],
    ['cd a | cat; make', cwd],
    ['{ cd a; }; cd ../b; make', `${cwd}/b`],
    ['cd ~/other && make', '/home/ann/other'],
    ['cd "/a b" || exit\nmake', '/a b'],
  ])('%s runs in %s', (line, dir) =>
    expect(parseOnlyCheck(line)).toMatchObject({ check: { cwd: dir }, isInterceptable: true }),
  );

  test.each([
    ['make', 'merged', 'client'],
    ['make | tail', 'split', 'pipe'],
    ['make |& tail', 'merged', 'pipe'],
    ['make > log 2>&1', 'merged', 'file'],
    ['make 2>&1 > log', 'split', 'file'],
    ['make &> log', 'merged', 'file'],
    ['make 2>/dev/null', 'split', 'client'],
    ['(make; ls) 2>&1 | tail', 'merged', 'pipe'],
    ['out=$(make)', 'split', 'pipe'],
  ])('%s has %s streams and the sink %s', (line, streams, sink) =>
    expect(parseOnlyCheck(line)?.check).toMatchObject({ streams, sink }),
  );

  test.each(
    splitCases(`make & · type make; make · command -v make && make · set -ex; make · command make · time make · exec 2>&1; make
      pytest $T · pytest t/*.py · pytest {a,b} · pytest ~/t · A=$B make · A=~ make · cd $D && make · cd -; make
      if true; then cd a; fi; make · echo | make · make < in · make 3>x · make >a 2>a · make > /dev/stderr
      export A=1; make · . ./env.sh && pytest · make | grep -q ok · make | grep -m1 ok · make | head -c 9
      make | sed 5q · make | python3 x.py · f() { make; } · which make && make · where make; make · set -a; make
      set -o allexport; make · npm run build; npm start & kill $!`),
  )('%s is not interceptable', (line) => expect(parseOnlyCheck(line)?.isInterceptable).toBe(false));

  test.each([
    ['[ -f a ] && make || make 2>/dev/null', false],
    ['make | grep -q ok || make', false],
    ['make &>/dev/null || make 2>&1 | tail', true],
    ['make | tail; cd a; make', true],
    ['make lint | tail; make', true],
    ['npm start & make', true],
  ])('%s is interceptable among other commands: %s', (line, isInterceptable) => {
    expect(parseLine(line).checks.map((lineCheck) => lineCheck.isInterceptable)).not.toContain(!isInterceptable);
  });

  test.each([
    ['make | head', 10],
    ['make 2>&1 | head -50', 50],
    ['make | grep x | head -n 5', 5],
    ['make | tail -9 | head -3', undefined],
  ])('%s is interceptable up to %s lines', (line, maxLines) => {
    expect(parseOnlyCheck(line)?.isInterceptable).toBe(true);
    expect(parseOnlyCheck(line)?.maxLines).toBe(maxLines);
  });

  test.each([
    ['sed -i s/a/b/ a.c && make', true],
    ['npm ci && make', true],
    ['make && rm a.c', false],
    ['ls > /tmp/list; make', false],
    ['cargo fmt && make', false],
  ])('%s comes after a change: %s', (line, afterChange) =>
    expect(parseOnlyCheck(line)?.followsFileChange).toBe(afterChange),
  );
});

describe('effects', () => {
  test.each(
    splitCases(`ls -la $HOME · cd a && cat b | grep c | wc -l · git status --short · git -C a log -3 · git branch -a
      sed -n '1,20p' a · find . -name '*.ts' · rg x 2>/dev/null · echo "$(pwd)" · gh pr view 1 · gh api repos/a/b
      for f in a b; do cat $f; done · awk '{print $1}' a · tree -L 2`),
  )('%s changes nothing', (line) => expect(parseLine(line).effect).toBe('none'));

  test.each(
    splitCases(`npm test · git push · git commit -m x · git branch x · git -c core.pager=x log · git diff --output=a · ./ls
      git checkout -b x · sed -n 'w out' a · sed s/a/b/e a · sort -o a b · tree -o a · uniq a b · find . -exec x {} + · find $A
      rg --pre x y · awk 'BEGIN{system("x")}' · echo $(curl x) · cat <(x) · echo \${a:-$(x)} · PATH=. ls · $CMD · ls "
      sleep 5 · gh pr checks 1 --watch · tail -f log · tail -n5 -F log
      gh pr merge 1 · gh api -X DELETE a · gh api a -f b=c · python3 -c 'print(1)' · cargo fmt && cargo test`).concat(
      'cat <<E\n$(x)\nE',
    ),
  )('%s has an unknown effect', (line) => expect(parseLine(line).effect).toBe('unknown'));

  test.each([
    ['echo a > b 2>> /c', [`${cwd}/b`, '/c']],
    ["cd src; cat > a.ts <<'E'\nnpm test\nE", [`${cwd}/src/a.ts`]],
    ["sed -i '' -e s/a/b/ a b", [`${cwd}/a`, `${cwd}/b`]],
    ['cp -r a b; echo | tee c', [`${cwd}/b`, `${cwd}/c`]],
    ['{ ls; } > a', [`${cwd}/a`]],
    ['rm *.o', undefined],
    ['pnpm add x', undefined],
    ['npx prettier --write .', undefined],
    ['git stash pop', undefined],
    ['find . -name x | xargs sed -i s/a/b/', undefined],
    ["python3 - <<E\nopen('a', 'w').write('')\nE", undefined],
  ])('%s changes %j', (line, paths) => {
    const call = parseLine(line);
    expect([call.effect, call.paths]).toEqual(['files', paths]);
  });
});

test.each([
  ['too long', `npm test ${'a '.repeat(100_000)}`],
  ['nested too deeply', `${'( '.repeat(5000)}npm test${' )'.repeat(5000)}`],
  ['piped too often', `npm test${' | cat'.repeat(5000)}`],
])('a line that is %s has an unknown effect', (_, line) =>
  expect(parseLine(line)).toMatchObject({ checks: [], effect: 'unknown' }),
);

test('parseCheck accepts exactly one command', () => {
  expect(parseCheck('cd web && npm test', cwd)).toMatchObject({ argv: ['npm', 'test'], cwd: `${cwd}/web` });
  expect(parseCheck('./verify-all', cwd, 'test')?.class).toBe('test');
  for (const text of ['', 'ls', 'npm test && npm run lint', 'npm test $A'])
    expect(parseCheck(text, cwd)).toBeUndefined();
  for (const text of ['', 'jest --watch']) expect(parseCheck(text, cwd, 'test')).toBeUndefined();
});

test('parseLiteralCommands lists every command or none', () => {
  expect(parseLiteralCommands('cd a && (A=1 b "c d" | e) > f')).toEqual([['cd', 'a'], ['b', 'c d'], ['e']]);
  for (const line of ['a $b', 'a $(b)', 'a *', 'a "']) expect(parseLiteralCommands(line)).toBeUndefined();
});
