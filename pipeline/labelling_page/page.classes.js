// Which class a typed text or a key stands for.

const KEYS = [..."1234567890"];
const fixedOrder = classes.length <= KEYS.length;

// Spellings that pcam would join are one class here too.
const spelling = name => name.normalize("NFKC").toLowerCase().replace(/(?<=\D)[\s_.-]+(?=.)|(?<=\d)[\s_.-]+(?=\D)/g, "");
const tidied = text => text.replace(/[\s\x00-\x1f\x7f]+/g, " ").trim();
// A name that was taken back may be a slip, which must not capture the name that mends it.
const isInUse = name => classes.includes(name) || labels.includes(name);

function existing(text) {
  const names = [...classes, ...named.filter(isInUse)];
  if (names.includes(text)) return text;
  const same = names.find(name => spelling(name) === spelling(text));
  return same ?? (/^[( ]*unknown[) ]*$/i.test(text) ? unknown : undefined);
}

// A few classes keep their places and keys. Of many, the likeliest for this image come first.
const leading = image => (fixedOrder ? classes : image.likely.map(number => classes[number]));

function matching(text, first = []) {
  const matches = name => name.includes(text) || spelling(name).includes(spelling(text));
  return [...new Set([...first, ...named, ...classes])].filter(matches);
}

const typedAnswer = (text, image) => existing(text) ?? matching(text, leading(image)).find(isInUse) ?? text;

// Gives each name the first key that is left, or its own if it is a digit.
function withKeys(names, keys) {
  const free = keys.filter(key => !names.includes(key));
  return names.map(name => [keys.includes(name) ? name : free.shift(), name]);
}

// The user's classes take the spare keys one by one, so that naming one moves no other.
function keysFor(image) {
  const keyed = new Map(withKeys(leading(image), KEYS));
  // Of many classes, each image's likeliest need all keys but 0, and a class “0” needs that too.
  const spare = fixedOrder ? KEYS : ["0"].filter(key => !classes.includes(key));
  for (const name of named) {
    const free = spare.filter(key => !keyed.has(key));
    if (free.length) keyed.set(free.includes(name) ? name : free[0], name);
  }
  return keyed;
}
