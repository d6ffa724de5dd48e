import { type CheckCommand, caseCount, createModuleFiles, formatVariant, type Project, repeatText } from './project.ts';

const ruleCount = 2400;
const iterationCount = 250_000;

const manifest = `[project]
name = "shop"
version = "0.1.0"

[tool.pytest.ini_options]
testpaths = ["tests"]
pythonpath = ["."]

[tool.mypy]
strict = true

[tool.ruff.lint]
select = ["E", "F", "B"]
`;

const formatRule = (index: number) => `

def rule_${index}(value: int) -> int:
    total = value % 1000 + ${index}
    for step in range(8):
        if total % 3 == 0:
            total = total // 3 + ${index}
        else:
            total = (total * 7 + step) % 10007
    return total
`;

const rules = `from .codec import MODULUS
${repeatText(ruleCount, formatRule)}

RULES = [
${repeatText(ruleCount, (index) => `    rule_${index},\n`)}]


def mix(value: int) -> int:
    return RULES[value % len(RULES)](value) % MODULUS
`;

const formatCase = (name: string, start: number, count: number) => `

def test_${name}() -> None:
    assert count_mismatches(${start}, ${count}) == 0
`;

function createPathCommand(command: string, variantFlag: string): CheckCommand {
  return ({ module, variant }) =>
    `${command}${formatVariant(variantFlag, 88, variant)} ${module ? `shop/${module}` : '.'}`;
}

const mypy = createPathCommand('mypy', '--soft-error-limit=');

export const python: Project = {
  name: 'python',
  condaPackages: ['python', 'pytest', 'ruff', 'mypy'],
  versionCommand: 'python --version; pytest --version; ruff --version; mypy --version',
  createStaticFiles: () => ({
    '.gitignore': '__pycache__/\n.mypy_cache/\n.pytest_cache/\n.ruff_cache/\n',
    'pyproject.toml': manifest,
    'shop/__init__.py': '',
    ...createModuleFiles((module) => ({ [`shop/${module}/__init__.py`]: '', [`shop/${module}/rules.py`]: rules })),
  }),
  createSource: (module, revision, defect) => ({
    path: `shop/${module}/codec.py`,
    text: `MODULUS = 1000003


def get_key_${revision}(salt: int) -> ${defect === 'type' ? 'str' : 'int'}:
    return (salt + ${revision}) % MODULUS


def encode(value: int, salt: int) -> int:
    return (value + get_key_${revision}(salt)) % MODULUS


def decode(value: int, salt: int) -> int:
    return (value + MODULUS ${defect === 'logic' ? '+' : '-'} get_key_${revision}(salt)) % MODULUS
`,
  }),
  createTest: (module, revision) => ({
    path: `tests/test_${module}.py`,
    text: `from shop.${module}.codec import decode, encode
from shop.${module}.rules import mix


def count_mismatches(start: int, count: int) -> int:
    mismatches = 0
    for index in range(start, start + count):
        value, salt = index % 1000, mix(index)
        if decode(encode(value, salt), salt) != value:
            mismatches += 1
    return mismatches
${repeatText(caseCount, (index) => formatCase(`case${index}`, index, iterationCount))}${formatCase(`revision${revision}`, revision, 100)}`,
  }),
  checks: {
    test: ({ module, testNames, variant }) =>
      `pytest -q${formatVariant('--maxfail=', 100, variant)}${module ? ` tests/test_${module}.py` : ''}${testNames ? ` -k '${testNames.join(' or ')}'` : ''}`,
    lint: createPathCommand('ruff check', '--line-length='),
    typecheck: mypy,
    // Python has no build step. The type check is the closest equivalent.
    build: mypy,
    'format-check': createPathCommand('ruff format --check', '--line-length='),
  },
  formatCommand: 'ruff format .',
  grepPattern: 'passed|failed|error|Success',
};
