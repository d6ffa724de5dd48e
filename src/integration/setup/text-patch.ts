// Reverts a write line by line, which restores comments and layout. Matching is fuzzy, because the user may have edited
// the surrounding lines. The caller must parse and compare the result, which may be invalid.
import { diffArrays, structuredPatch } from 'diff';

/** `at` is a hunk's line offset. Each line starts with a space, `-` or `+`, as in a unified diff. */
export type TextPatch = { at: number; lines: string[] }[];

/** The number of lines that the user may have inserted within one hunk. */
const maxInsertedLines = 12;

export function createTextPatch(oldText: string, newText: string): TextPatch {
  const { hunks } = structuredPatch('', '', `${oldText}\n`, `${newText}\n`, undefined, undefined, { context: 4 });
  return hunks.map(({ oldStart, lines }) => ({ at: oldStart - 1, lines }));
}

export function applyTextPatch(text: string, patch: TextPatch): string {
  return patch.reduceRight(applyHunk, text.split('\n')).join('\n');
}

function applyHunk(textLines: string[], { at: expectedOffset, lines }: TextPatch[number]): string[] {
  const oldLines = lines.filter((line) => line[0] !== '+').map((line) => line.slice(1));
  const hunkOffset = findHunkOffset(textLines, oldLines, expectedOffset);
  const margin = oldLines.every((line, offset) => textLines[hunkOffset + offset] === line) ? 0 : maxInsertedLines;
  const [start, end] = [Math.max(0, hunkOffset - margin), hunkOffset + oldLines.length + margin];
  const result = textLines.slice(0, start);
  let patchIndex = 0;
  const copyAddedLines = () => {
    while (lines[patchIndex]?.[0] === '+') result.push((lines[patchIndex++] as string).slice(1));
  };
  for (const { added, removed, value } of diffArrays(oldLines, textLines.slice(start, end))) {
    for (const line of value) {
      if (added) result.push(line);
      else {
        copyAddedLines();
        if (lines[patchIndex++]?.[0] === ' ' && !removed) result.push(line);
        copyAddedLines();
      }
    }
  }
  return [...result, ...textLines.slice(end)];
}

/** Scores matching lines by length, because long lines distinguish servers. Ties go to the nearest offset. */
function findHunkOffset(textLines: readonly string[], oldLines: readonly string[], expectedOffset: number): number {
  let bestMatch = { offset: expectedOffset, score: 0 };
  for (let candidateOffset = 0; candidateOffset < textLines.length; candidateOffset++) {
    const score = oldLines.reduce(
      (sum, line, offset) => sum + (textLines[candidateOffset + offset] === line ? line.length + 1 : 0),
      0,
    );
    const isNearer = Math.abs(candidateOffset - expectedOffset) < Math.abs(bestMatch.offset - expectedOffset);
    if (score > bestMatch.score || (score === bestMatch.score && isNearer))
      bestMatch = { offset: candidateOffset, score };
  }
  return bestMatch.offset;
}
