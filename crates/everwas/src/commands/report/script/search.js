// Finding words in text, whatever their case and accents, and finding keys by them.

/** Letters that are not a plain letter with an accent, but that people type as plain ones. */
const PLAIN = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ", "’": "'", "–": "-" };
const NOT_PLAIN = new RegExp(`[${Object.keys(PLAIN).join("")}]`, "g");

/** How many characters a result shows before the first word that matched. */
const LEAD = 16;

function fold(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
  return bare.replace(NOT_PLAIN, (letter) => PLAIN[letter]);
}

const wordsOf = (search) => fold(search).split(/\s+/).filter(Boolean);
const hasAll = (folded, words) => words.every((word) => folded.includes(word));

/** The text, with each of the words in a `mark`. What is over `lead` characters before the first is left out. */
function marked(text, words, lead = Infinity) {
  if (words.length === 0) return text;
  const letters = [...text];
  // Folding changes lengths, so each folded unit notes the letter that it came from.
  const pieces = letters.map(fold);
  const sources = pieces.flatMap((piece, index) => Array(piece.length).fill(index));
  const folded = pieces.join("");
  const isMarked = letters.map(() => false);
  for (const word of words) {
    for (let at = folded.indexOf(word); at >= 0; at = folded.indexOf(word, at + 1)) {
      isMarked.fill(true, sources[at], sources[at + word.length] ?? letters.length);
    }
  }
  const skipped = Math.max(0, isMarked.indexOf(true) - lead);
  const parts = skipped ? ["…"] : [];
  for (let start = skipped; start < letters.length; ) {
    const next = isMarked.indexOf(!isMarked[start], start);
    const end = next < 0 ? letters.length : next;
    const piece = letters.slice(start, end).join("");
    parts.push(isMarked[start] ? html("mark", {}, piece) : piece);
    start = end;
  }
  return parts;
}

const gapText = ({ from, length }) => `gap of ${duration(length)} from ${when(from)}`;

/** All that a key is found by. Of two facts that match as well, a result shows the earlier. */
function factsOf(view, key) {
  const { columns, overwritten, ingest } = view.history;
  const cells = (names, values) => values.map((text, index) => ({ name: names[index], text }));
  const values = [
    ...key.versions.toReversed().flatMap((version) => cells(columns, version.values)),
    ...key.versions.flatMap((version) => version.earlier.flatMap(([, old]) => cells(overwritten, old))),
    ...key.takenBack.flatMap((version) => cells(columns, version.values)),
  ];
  const said = (event) => `${event.kind} ${opens(event) ? startOf(view, event.version) : when(event.time)}`;
  const facts = [
    { text: key.label, isLabel: true },
    ...values.filter(({ name }) => name !== ingest),
    ...key.events.map((event) => ({ text: said(event) })),
    ...key.gaps.map((gap) => ({ text: gapText(gap) })),
    ...values.filter(({ name }) => name === ingest),
  ];
  return facts.filter(({ text }) => text).map((fact) => ({ ...fact, folded: fold(fact.text) }));
}

/** A few facts that have all the words between them, or null if some word is in none. */
function factsWith(facts, words) {
  const chosen = [];
  let missing = words;
  while (missing.length) {
    const scores = facts.map(({ folded }) => missing.filter((word) => folded.includes(word)).length);
    const best = greatest(scores, 0);
    if (best === 0) return null;
    const fact = facts[scores.indexOf(best)];
    chosen.push(fact);
    missing = missing.filter((word) => !fact.folded.includes(word));
  }
  return chosen;
}

/** The keys that have all the words, each with the `facts` that have them. The best come first. */
function findKeys(view, keys, words) {
  if (words.length === 0) return keys.map((key) => ({ key, facts: [] }));
  const found = keys.flatMap((key) => {
    key.facts ??= factsOf(view, key);
    const facts = factsWith(key.facts, words);
    return facts ? [{ key, facts }] : [];
  });
  const phrase = words.join(" ");
  const rank = ({ facts }) => {
    if (facts.length > 1 || !facts[0].isLabel) return facts.length;
    return facts[0].folded === phrase ? -1 : 0;
  };
  return found.sort((a, b) => rank(a) - rank(b));
}
