// @ts-check
// Loading this module exits the process on an unsupported Node. The module is ES2015 JavaScript without imports,
// in order to also run unbundled before the build, on versions that cannot strip types.

/** The major version in `engines.node`. */
export const minNodeMajor = 26;

if (Number.parseInt(process.versions.node, 10) < minNodeMajor) {
  console.error(
    `speculate: Node ${minNodeMajor} or later is required, but ${process.execPath} is Node ${process.versions.node}.`,
  );
  process.exit(1);
}
