// A lazy-loading boundary for the libraries that write files. Most commands only read.
export { lock } from 'proper-lockfile';
export { default as writeFileAtomic } from 'write-file-atomic';
