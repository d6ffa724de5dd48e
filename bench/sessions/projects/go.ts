import { availableParallelism } from 'node:os';
import {
  type CheckCommand,
  caseCount,
  createModuleFiles,
  formatVariant,
  moduleNames,
  type Project,
  repeatText,
} from './project.ts';

const ruleCount = 2000;
const iterationCount = 4_000_000;

const formatRule = (index: number) => `
func rule${index}(value int) int {
	total := value%1000 + ${index}
	for step := range 8 {
		if total%3 == 0 {
			total = total/3 + ${index}
		} else {
			total = (total*7 + step) % 10007
		}
	}
	return total
}
`;

const rules = `${repeatText(ruleCount, formatRule)}
var rules = []func(int) int{
${repeatText(ruleCount, (index) => `\trule${index},\n`)}}

func Mix(value int) int {
	return rules[value%len(rules)](value) % Modulus
}
`;

const main = `package main

import (
	"fmt"

${moduleNames.map((module) => `\t"example.com/shop/internal/${module}"\n`).join('')})

func main() {
${moduleNames.map((module) => `\tfmt.Println(${module}.Encode(1, ${module}.Mix(2)))\n`).join('')}}
`;

const formatCase = (name: string, start: number, count: number) => `
func Test_${name}(t *testing.T) {
	checkRoundTrip(t, ${start}, ${count})
}
`;

function createGoCommand(subcommand: string): CheckCommand {
  return ({ module, variant }) =>
    `go ${subcommand}${formatVariant('-p=', availableParallelism(), variant)} ${module ? `./internal/${module}/` : './...'}`;
}

export const go: Project = {
  name: 'go',
  condaPackages: ['go-nocgo'],
  versionCommand: 'go version',
  createStaticFiles: () => ({
    '.gitignore': '/shop\n*.test\n',
    'go.mod': 'module example.com/shop\n\ngo 1.24\n',
    'cmd/shop/main.go': main,
    ...createModuleFiles((module) => ({ [`internal/${module}/rules.go`]: `package ${module}\n${rules}` })),
  }),
  createSource: (module, revision, defect) => ({
    path: `internal/${module}/codec.go`,
    text: `package ${module}

const Modulus = 1000003

func GetKey${revision}(salt int) ${defect === 'type' ? 'string' : 'int'} {
	return (salt + ${revision}) % Modulus
}

func Encode(value, salt int) int {
	return (value + GetKey${revision}(salt)) % Modulus
}

func Decode(value, salt int) int {
	return (value + Modulus ${defect === 'logic' ? '+' : '-'} GetKey${revision}(salt)) % Modulus
}
`,
  }),
  createTest: (module, revision) => ({
    path: `internal/${module}/codec_test.go`,
    text: `package ${module}

import "testing"

func checkRoundTrip(t *testing.T, start, count int) {
	mismatches := 0
	for index := start; index < start+count; index++ {
		value, salt := index%1000, Mix(index)
		if Decode(Encode(value, salt), salt) != value {
			mismatches++
		}
	}
	if mismatches != 0 {
		t.Errorf("%d mismatches, expected 0", mismatches)
	}
}
${repeatText(caseCount, (index) => formatCase(`case${index}`, index, iterationCount))}${formatCase(`revision${revision}`, revision, 100)}`,
  }),
  checks: {
    test: (options) =>
      createGoCommand('test')(options) + (options.testNames ? ` -run '${options.testNames.join('|')}'` : ''),
    lint: createGoCommand('vet'),
    typecheck: createGoCommand('vet'),
    build: createGoCommand('build'),
    'format-check': ({ module }) => `gofmt -l ${module ? `internal/${module}` : '.'}`,
  },
  formatCommand: 'gofmt -w .',
  grepPattern: '^(ok|FAIL|---)|\\.go:',
};
