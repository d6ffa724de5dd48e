import { splitWords } from './text.ts';

const secretNamePattern =
  /secret|passw(or)?d|passphrase|credential|authori[sz]ation|cookie|(^|_)(pass|pwd|auth|token|otp|pin|jwt|dsn|sig|signature)$|(api|access|private|signing|license)_?key/;

const credentialPatterns = [
  /-----BEGIN [A-Z ]{0,30}PRIVATE KEY/,
  /\b([Bb]earer|Basic) [\w+/=.~-]{16}/,
  /\beyJ[\w-]{8}/, // A JSON Web Token.
  /\b(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k[-_]|npm_|pypi-|hf_|ntn_|lin_api_|AIza|ya29\.)[\w-]{12}/,
  /\b(AKIA|ASIA)[A-Z0-9]{16}/,
  /:\/\/[^\s/:@]{0,200}:[^\s/@]{1,200}@/, // A password in a URL.
];
const credentialPattern = new RegExp(credentialPatterns.map(({ source }) => source).join('|'));
const secretAssignmentPattern =
  /(secret|passw(or)?d|token|api[-_]?key|signature|\bsig|\bkey|\bauth|\bpwd|\bpass)["']?\s?[=:]\s?["']?[^\s"'&]{6}/i;

/** Whether `text` contains a key, token or password in a well-known format. */
export function isCredential(text: string): boolean {
  return credentialPattern.test(text);
}

/**
 * Whether `value` may be a credential, by its format or by the `name` of its argument or variable. False positives,
 * such as commit hashes, are accepted.
 */
export function isLikelySecret(value: string, name = ''): boolean {
  if (secretNamePattern.test(splitWords(name).join('_'))) return true;
  return (
    isCredential(value) ||
    secretAssignmentPattern.test(value) ||
    (value.match(/[\w+=-]{20,}/g) ?? []).some(isLikelyRandom)
  );
}

/** Random text has far more transitions between letters, digits and cases than an identifier has. */
function isLikelyRandom(token: string): boolean {
  const transitionCount = token.match(/[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[a-zA-Z])/g)?.length ?? 0;
  return transitionCount >= token.length / 5;
}
