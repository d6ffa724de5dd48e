// The model relay's observer thread for Codex.
import { runObserver } from '../../../integration/model-relay/observer.ts';
import { parsePartialCalls } from '../tools.ts';

runObserver(parsePartialCalls);
