// A worker thread of `ParallelStat`.
import { parentPort } from 'node:worker_threads';
import { acquireBatches, isBatchUnchanged, type SharedScan } from './parallel-stat.ts';

parentPort?.on('message', (scan: SharedScan) => {
  for (const batchIndex of acquireBatches(scan)) isBatchUnchanged(scan, batchIndex);
});
