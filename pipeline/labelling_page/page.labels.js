// The user's work, and its copy in the browser's storage.

// The labels have an entry of their own, a plain list, which is all that earlier pages stored.
const NOTES_KEY = `${content.key}-notes`;

let labels;
// The user's own classes in the order of naming. None is ever removed, so each keeps its key.
let named;
// For undoing: an image's place and the label that it had before, the latest last.
let changes;
// By an image's place, the text that was typed for it and is no label yet, the latest last.
let drafts;

function stored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null; // Storage is blocked, which `storeWork` reports.
  }
}

function loadWork() {
  const list = stored(content.key);
  const notes = stored(NOTES_KEY);
  labels = images.map((_, place) => (typeof list?.[place] === "string" ? list[place] : ""));
  named = notes?.named ?? [];
  changes = notes?.changes ?? [];
  drafts = new Map(notes?.drafts);
  labels.forEach(noteName);
}

function storeWork() {
  byId("saved").hidden = true;
  try {
    localStorage.setItem(content.key, JSON.stringify(labels));
    localStorage.setItem(NOTES_KEY, JSON.stringify({ named, changes, drafts: [...drafts] }));
  } catch {
    byId("unstored").hidden = false;
  }
}

function noteName(label) {
  if (!label || label === unknown || classes.includes(label) || named.includes(label)) return;
  // A class that no image has any more can be spelt anew.
  const respelt = named.findIndex(name => !isInUse(name) && spelling(name) === spelling(label));
  named[respelt < 0 ? named.length : respelt] = label;
}

function setLabel(place, label) {
  if (label !== labels[place]) changes.push([place, labels[place]]);
  labels[place] = label;
  noteName(label);
  setDraft(place, "");
}

function setDraft(place, text) {
  drafts.delete(place);
  if (tidied(text)) drafts.set(place, text);
  storeWork();
}

// A part of a class's name may be a search or a new class, so it stays a draft.
function settleDraft(place) {
  const text = tidied(drafts.get(place) ?? "");
  const label = text && (existing(text) ?? (matching(text).some(isInUse) ? "" : text));
  if (label) setLabel(place, label);
}

// Returns the place of the image whose label was put back.
function undoChange() {
  const [place, label] = changes.pop();
  labels[place] = label;
  noteName(label);
  storeWork();
  return place;
}
