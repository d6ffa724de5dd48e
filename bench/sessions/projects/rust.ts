import { availableParallelism } from 'node:os';
import { caseCount, createModuleFiles, formatVariant, moduleNames, type Project, repeatText } from './project.ts';

const ruleCount = 1000;
const iterationCount = 1_500_000;

const formatRule = (index: number) => `
fn rule_${index}(value: usize) -> usize {
    let mut total = value % 1000 + ${index + 1};
    for step in 0..8 {
        if total.is_multiple_of(3) {
            total = total / 3 + ${index + 1};
        } else {
            total = (total * 7 + step) % 10007;
        }
    }
    total
}
`;

const rules = `use super::codec::MODULUS;
${repeatText(ruleCount, formatRule)}
#[rustfmt::skip]
static RULES: [fn(usize) -> usize; ${ruleCount}] = [
${repeatText(ruleCount, (index) => `    rule_${index},\n`)}];

pub fn mix(value: usize) -> usize {
    RULES[value % RULES.len()](value) % MODULUS
}
`;

// A panic message contains a thread ID, which differs in every run, so a failing test returns an error.
const formatCase = (name: string, start: number, count: number) => `
#[test]
fn ${name}() -> Result<(), String> {
    check_round_trip(${start}, ${count})
}
`;

const formatJobs = (variant?: number) => formatVariant('--jobs=', availableParallelism(), variant);

export const rust: Project = {
  name: 'rust',
  condaPackages: ['rust'],
  versionCommand: 'cargo --version',
  createStaticFiles: () => ({
    '.gitignore': '/target\n',
    'Cargo.toml': '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2024"\n',
    // Parallel tests report in a different order in every run, which would count as a differing result.
    '.cargo/config.toml': '[env]\nRUST_TEST_THREADS = "1"\n',
    'src/lib.rs': moduleNames.map((module) => `pub mod ${module};\n`).join(''),
    ...createModuleFiles((module) => ({
      [`src/${module}/mod.rs`]: 'pub mod codec;\npub mod rules;\n#[cfg(test)]\nmod tests;\n',
      [`src/${module}/rules.rs`]: rules,
    })),
  }),
  createSource: (module, revision, defect) => ({
    path: `src/${module}/codec.rs`,
    text: `pub const MODULUS: usize = 1000003;

pub fn get_key_${revision}(salt: usize) -> ${defect === 'type' ? 'String' : 'usize'} {
    (salt + ${revision}) % MODULUS
}

pub fn encode(value: usize, salt: usize) -> usize {
    (value + get_key_${revision}(salt)) % MODULUS
}

pub fn decode(value: usize, salt: usize) -> usize {
    (value + MODULUS ${defect === 'logic' ? '+' : '-'} get_key_${revision}(salt)) % MODULUS
}
`,
  }),
  createTest: (module, revision) => ({
    path: `src/${module}/tests.rs`,
    text: `use super::codec::{decode, encode};
use super::rules::mix;

fn check_round_trip(start: usize, count: usize) -> Result<(), String> {
    let mut mismatches = 0;
    for index in start..start + count {
        let (value, salt) = (index % 1000, mix(index));
        if decode(encode(value, salt), salt) != value {
            mismatches += 1;
        }
    }
    match mismatches {
        0 => Ok(()),
        _ => Err(format!("{mismatches} mismatches, expected 0")),
    }
}
${repeatText(caseCount, (index) => formatCase(`case${index}`, index, iterationCount))}${formatCase(`revision${revision}`, revision, 100)}`,
  }),
  checks: {
    test: ({ module, testNames, variant }) =>
      testNames
        ? `cargo test --lib${formatJobs(variant)} -- ${testNames.map((name) => `${module}::tests::${name}`).join(' ')}`
        : `cargo test${formatJobs(variant)}${module ? ` ${module}` : ''}`,
    lint: ({ variant }) => `cargo clippy${formatJobs(variant)} -- -D warnings`,
    typecheck: ({ variant }) => `cargo check${formatJobs(variant)}`,
    build: ({ variant }) => `cargo build${formatJobs(variant)}`,
    'format-check': () => 'cargo fmt --check',
  },
  formatCommand: 'cargo fmt',
  grepPattern: '^(test result|error)|FAILED',
};
