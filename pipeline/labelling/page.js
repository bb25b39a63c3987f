"use strict";
// Names come from users, so they only ever enter the page as text.

const byId = id => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const { images, unknown } = content;
const classes = content.classes.map(each => each.name);
const KEYS = [..."1234567890"];
const fixedOrder = classes.length <= KEYS.length;
const cards = new Map(content.classes.map(each => [each.name, card(each.name, each.examples)]));
const tiles = images.map(tile);
const search = byId("search");

let labels = storedLabels();
let current = Math.max(0, labels.indexOf(""));
let offered = [];
let keyed = new Map();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function card(name, examples) {
  const title = element("span", {}, element("kbd", {}), " ", element("span", { className: "name" }, name));
  const pictures = examples.map(src => element("img", { src, alt: "" }));
  const strip = element("span", { className: "examples" }, ...pictures);
  return element("button", { onclick: () => answer(name) }, title, strip);
}

function tile(image, place) {
  const onclick = () => {
    go(place);
    scrollTo(0, 0);
  };
  const picture = element("img", { src: image.picture, alt: image.name });
  return element("button", { title: image.name, onclick }, picture, element("span", {}));
}

function storedLabels() {
  let stored = null;
  try {
    stored = JSON.parse(localStorage.getItem(content.key));
  } catch {
    // Storage is blocked, which `setLabel` reports.
  }
  return images.map((_, place) => (typeof stored?.[place] === "string" ? stored[place] : ""));
}

function setLabel(label) {
  labels[current] = label;
  byId("saved").hidden = true;
  try {
    localStorage.setItem(content.key, JSON.stringify(labels));
  } catch {
    byId("unstored").hidden = false;
  }
}

// Leads on to the next image without a label, if there is one.
function answer(label) {
  setLabel(label);
  const next = labels.indexOf("", current);
  const open = next < 0 ? labels.indexOf("") : next;
  go(open < 0 ? current : open);
}

function go(place) {
  current = Math.min(Math.max(place, 0), images.length - 1);
  search.value = "";
  search.blur();
  show();
}

function clear() {
  setLabel("");
  go(current);
}

// Spellings that pcam would join are one class here too.
const spelling = name => name.normalize("NFKC").toLowerCase().replace(/(?<=\D)[\s_.-]+(?=.)|(?<=\d)[\s_.-]+(?=\D)/g, "");
const typed = () => search.value.replace(/[\s\x00-\x1f\x7f]+/g, " ").trim();
const newClasses = () => [...new Set(labels)].filter(name => name && name !== unknown && !classes.includes(name));

function existing(text) {
  const names = [...classes, ...newClasses()];
  if (names.includes(text)) return text;
  const same = names.find(name => spelling(name) === spelling(text));
  return same ?? (/^[( ]*unknown[) ]*$/i.test(text) ? unknown : undefined);
}

const typedAnswer = () => existing(typed()) ?? offered[0] ?? typed();

function show() {
  const image = images[current];
  const done = labels.filter(Boolean).length;
  byId("picture").src = image.picture;
  byId("place").textContent = `${current + 1} of ${images.length}`;
  byId("name").textContent = image.name;
  byId("guess").textContent = image.guess;
  byId("label").textContent = labels[current] || "none yet";
  byId("progress").textContent = `${done} of ${images.length} labelled`;
  byId("finished").hidden = done < images.length;
  byId("unknown").classList.toggle("chosen", labels[current] === unknown);
  tiles.forEach((each, place) => {
    each.lastChild.textContent = labels[place] || "…";
    each.classList.toggle("chosen", labels[place] !== "");
    each.classList.toggle("current", place === current);
  });
  showClasses(image);
}

// A few classes keep their places and keys. Of many, the likeliest for this image come first.
function showClasses(image) {
  const added = newClasses();
  for (const name of added) {
    const examples = images.filter((_, place) => labels[place] === name).slice(0, 3);
    cards.set(name, card(name, examples.map(each => each.picture)));
  }
  const first = fixedOrder ? classes : image.likely.map(number => classes[number]);
  const text = typed();
  const matches = name => name.includes(text) || spelling(name).includes(spelling(text));
  offered = [...new Set([...first, ...added, ...classes])].filter(matches);
  keyed = text ? new Map() : keysOf(offered);
  const keys = new Map([...keyed].map(([key, name]) => [name, key]));
  const entered = text ? typedAnswer() : image.guess;
  for (const name of offered) {
    const button = cards.get(name);
    button.querySelector("kbd").textContent = keys.get(name) ?? "";
    button.classList.toggle("chosen", name === labels[current]);
    button.classList.toggle("current", name === entered);
  }
  byId("classes").replaceChildren(...offered.map(name => cards.get(name)));
  byId("classes").scrollTop = 0;
  byId("add").hidden = !text || existing(text) !== undefined;
  const order = fixedOrder ? "" : ` The likeliest of the ${classes.length} come first.`;
  const isNew = existing(entered) === undefined;
  byId("hint").textContent = text
    ? `Enter ${isNew ? "adds the new class" : "chooses"} “${entered}”.`
    : `Choose this image’s class.${order}`;
}

// A class that is named after a digit has that digit's key.
function keysOf(names) {
  const shown = names.slice(0, KEYS.length);
  const free = KEYS.filter(key => !shown.includes(key));
  return new Map(shown.map(name => [KEYS.includes(name) ? name : free.shift(), name]));
}

// As `text_cell` in reporting/spreadsheet.py: no spreadsheet runs the cell as a formula.
const textCell = text => (/^(\s*[=+\-@]|[\t\r])/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text) ? `'${text}` : text);
const quoted = cell => (/[",;|\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);

function save() {
  const rows = images.map((image, place) => [image.path, textCell(labels[place]), textCell(image.guess)]);
  const text = [content.header, ...rows].map(row => row.map(quoted).join(",") + "\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: content.fileName }).click();
  byId("saved").hidden = false;
}

const actions = {
  accept: () => answer(images[current].guess),
  unknown: () => answer(unknown),
  add: () => answer(typed()),
  back: () => go(current - 1),
  forward: () => go(current + 1),
  clear,
  save,
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;

const shortcuts = new Map(Object.entries({
  enter: actions.accept,
  u: actions.unknown,
  n: () => search.focus(),
  "/": () => search.focus(),
  arrowleft: actions.back,
  arrowright: actions.forward,
  delete: clear,
  backspace: clear,
}));

function actionOf(event) {
  if (event.target === search) {
    if (event.key === "Enter" && typed()) return () => answer(typedAnswer());
    return event.key === "Escape" ? () => go(current) : undefined;
  }
  if (event.key === "Enter" && event.target.matches("button")) return undefined;
  if (keyed.has(event.key)) return () => answer(keyed.get(event.key));
  return shortcuts.get(event.key.toLowerCase());
}

addEventListener("keydown", event => {
  const action = event.ctrlKey || event.metaKey || event.altKey || event.isComposing ? undefined : actionOf(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not label one image after another.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});

// After a click with the mouse, Enter accepts the guess instead of pressing that button again.
addEventListener("click", event => event.detail && event.target.closest("button")?.blur());

// The same page in another tab.
addEventListener("storage", event => {
  if (event.key !== content.key) return;
  labels = storedLabels();
  show();
});

search.oninput = show;
byId("overview").append(...tiles);
show();
