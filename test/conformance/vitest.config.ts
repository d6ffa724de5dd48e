import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.ts';

// `projects` would take precedence over `include`, and run every other test instead.
export default defineConfig({
  test: { ...base.test, projects: undefined, include: ['test/conformance/*.conformance.ts'] },
});
