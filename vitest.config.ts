import { defineConfig } from 'vitest/config';

const builtTests = 'test/**/*.built.test.ts';
const e2eTests = 'test/e2e/**/*.test.ts';
const thirdParty = 'test/tools/**';

export default defineConfig({
  test: {
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { requireAssertions: true, poll: { timeout: 30_000, interval: 10 } },
    // Most tests wait on child processes, so one worker for each core leaves the machine half idle.
    maxWorkers: 3,
    projects: [
      { extends: true, test: { name: 'e2e', include: [e2eTests] } },
      { extends: true, test: { name: 'integration', include: [builtTests], exclude: [thirdParty] } },
      {
        extends: true,
        test: { name: 'unit', include: ['test/**/*.test.ts'], exclude: [builtTests, e2eTests, thirdParty] },
      },
    ],
  },
});
