import { splitWords } from '../../util/text.ts';
import type { FeatureValues } from './stored-names.ts';
import type { ScannedValue, ValueIndex } from './values.ts';

export type Mention = FeatureValues['mention'];

interface TokenizedPrompt {
  /** In lower case. */
  text: string;
  words: Set<string>;
}

const maxRecentPrompts = 3;
const maxMentionTextLength = 4000;
const wordPattern = /[\p{L}\p{N}]+/gu;
/** Matches text that distinguishes one item from another, unlike `open` or `true`. */
const distinctiveTextPattern = /^\p{Lu}|[a-z] [a-z]|\d{4}/u;

/** Finds values in the user's recent prompts. Never written to disk. */
export class PromptMentions {
  /** Newest first. */
  #prompts: TokenizedPrompt[] = [];
  #mentionCache = new WeakMap<ScannedValue, Mention>();

  add(prompt: string): void {
    const text = prompt.slice(0, maxMentionTextLength).toLowerCase();
    const words = new Set(text.match(wordPattern)?.map(toSingular));
    this.#prompts = [{ text, words }, ...this.#prompts].slice(0, maxRecentPrompts);
    this.#mentionCache = new WeakMap();
  }

  /** Whether a recent prompt contains `word` in singular or plural form. */
  hasWord(word: string): boolean {
    return this.#prompts.some(({ words }) => words.has(toSingular(word)));
  }

  hasPhrase(phrase: string): boolean {
    return this.#prompts.some(({ text }) => text.includes(phrase.toLowerCase()));
  }

  /** Returns how the recent prompts mention `value`, which is one of a result's `values`. */
  getMention(value: ScannedValue, values: ValueIndex): Mention {
    if (this.#prompts.length === 0) return 'none';
    let mention = this.#mentionCache.get(value);
    if (mention) return mention;
    const siblings = values
      .listByItem(value.item, 40)
      .filter(({ rank, text }) => rank >= 0 && distinctiveTextPattern.test(text));
    mention = 'none';
    for (const [age, prompt] of this.#prompts.entries()) {
      const match = findMention(prompt, value, siblings);
      if (!match) continue;
      mention = age === 0 ? match : 'earlier';
      break;
    }
    this.#mentionCache.set(value, mention);
    return mention;
  }
}

function findMention(
  prompt: TokenizedPrompt,
  value: ScannedValue,
  siblings: readonly ScannedValue[],
): Mention | undefined {
  if (isValueMentioned(prompt, value)) return 'value';
  if (siblings.some((sibling) => isValueMentioned(prompt, sibling))) return 'item';
  if (/\d\d/.test(value.text)) return undefined;
  const words = splitWords(value.text.replace(/^.*\/|\.\w{1,5}$/g, '')).filter((part) => part.length > 3);
  return words.length > 0 && words.every((part) => prompt.words.has(toSingular(part))) ? 'words' : undefined;
}

function isValueMentioned(prompt: TokenizedPrompt, { text }: ScannedValue): boolean {
  if (text.length < 3 || text.length > 80) return false;
  const lowerCaseText = text.toLowerCase();
  const stem = /[sy]$/.test(lowerCaseText) ? toSingular(lowerCaseText).slice(0, -1) : lowerCaseText;
  if (!prompt.text.includes(stem)) return false;
  return lowerCaseText.match(wordPattern)?.every((part) => prompt.words.has(toSingular(part))) ?? false;
}

function toSingular(text: string): string {
  return text.endsWith('ies') ? `${text.slice(0, -3)}y` : text.endsWith('s') ? text.slice(0, -1) : text;
}
