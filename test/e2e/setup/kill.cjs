// Preloaded into the CLI. Each write by Speculate ends in a rename, and each write by a client lies between two renames.
// The points just before and just after a rename are numbered from 1, and KILL_AT selects the one to kill the process at.
const fs = require('node:fs');

let remainingPoints = Number(process.env.KILL_AT);
delete process.env.NODE_OPTIONS;
const passKillPoint = () => --remainingPoints === 0 && process.kill(process.pid, 'SIGKILL');
const { renameSync } = fs;
fs.rename = (from, to, done) => {
  passKillPoint();
  renameSync(from, to);
  passKillPoint();
  done();
};
fs.renameSync = (from, to) => {
  renameSync(from, to);
  passKillPoint();
};
