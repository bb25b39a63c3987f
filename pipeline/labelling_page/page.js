// What the user can do. The scripts `page.*.js` follow this one, and share its names.

const byId = id => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const { images, unknown } = content;
const classes = content.classes.map(each => each.name);
const search = byId("search");

let current = 0;
// Whether the user turned to this image when it already had a label.
let correcting = false;

const typed = () => tidied(search.value);
const activeKeys = () => (typed() ? new Map() : keysFor(images[current]));
// The last image stays in sight with its label, which one more Enter must not replace.
const enterAccepts = () => correcting || !labels[current];

function start() {
  loadWork();
  byId("overview").append(...tiles);
  go([...drafts.keys()].at(-1) ?? Math.max(0, labels.indexOf("")));
  if (typed()) search.focus();
}

function go(place, toCorrect = false) {
  current = place;
  correcting = toCorrect && labels[place] !== "";
  search.value = drafts.get(place) ?? "";
  search.blur();
  byId("enlarged").close();
  byId("undecided").hidden = true;
  show();
}

function visit(place) {
  settleDraft(current);
  go(place, true);
}

function step(by) {
  if (images[current + by]) return visit(current + by);
  settleDraft(current);
  go(current, correcting && !typed());
}

// Leads on to the next image without a label, if there is one.
function answer(label) {
  setLabel(current, label);
  const next = labels.indexOf("", current);
  const open = next < 0 ? labels.indexOf("") : next;
  go(open < 0 ? current : open);
}

function clear() {
  setLabel(current, "");
  go(current);
}

function undo() {
  if (changes.length) go(undoChange(), true);
}

function startTyping() {
  byId("enlarged").close();
  search.focus();
}

function dropDraft() {
  if (typed()) setDraft(current, "");
  go(current, correcting);
}

function toggleEnlarged() {
  const dialog = byId("enlarged");
  if (dialog.open) return dialog.close();
  dialog.querySelector("img")?.remove();
  dialog.prepend(element("img", { src: images[current].picture, alt: "The image to label" }));
  dialog.showModal();
}

// As `text_cell` in reporting/spreadsheet.py: no spreadsheet runs the cell as a formula.
const textCell = text => (/^(\s*[=+\-@]|[\t\r])/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text) ? `'${text}` : text);
const quoted = cell => (/[",;|\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);

function save() {
  for (const place of [...drafts.keys()]) settleDraft(place);
  if (drafts.size) return askAboutDraft([...drafts.keys()].at(-1));
  go(current);
  const rows = images.map((image, place) => [image.path, textCell(labels[place] || image.present), textCell(image.guess)]);
  const text = [content.header, ...rows].map(row => row.map(quoted).join(",") + "\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: content.fileName }).click();
  byId("saved").hidden = false;
}

function askAboutDraft(place) {
  go(place);
  byId("undecided").hidden = false;
  search.focus();
}
