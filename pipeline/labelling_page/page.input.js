// Turning keys and clicks into actions, so that one gesture acts once.

const DOUBLE_ENTER_MS = 500;
const DOUBLE_TAP_MS = 300;
const DOUBLE_TAP_PIXELS = 24;

const actions = {
  accept: () => answer(images[current].guess),
  unknown: () => answer(unknown),
  add: () => answer(typed()),
  back: () => step(-1),
  forward: () => step(1),
  picture: toggleEnlarged,
  enlarge: toggleEnlarged,
  enlarged: toggleEnlarged,
  clear,
  undo,
  save,
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;

const shortcuts = new Map(Object.entries({
  u: actions.unknown,
  e: toggleEnlarged,
  n: startTyping,
  "/": startTyping,
  arrowleft: actions.back,
  arrowright: actions.forward,
  delete: clear,
  backspace: clear,
}));

function actionOf(event) {
  const key = event.key.toLowerCase();
  const inField = event.target === search;
  if (event.altKey) return undefined;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey && !(inField && search.value) ? undo : undefined;
  if (key === "escape") return byId("enlarged").open ? toggleEnlarged : dropDraft;
  if (key === "enter") return enterAction(event.target);
  if (inField) return undefined;
  const name = activeKeys().get(key);
  return name === undefined ? shortcuts.get(key) : () => answer(name);
}

function enterAction(target) {
  const accept = () => enterAccepts() && actions.accept();
  if (target === byId("accept")) return accept;
  if (target.matches("button")) return () => target.click();
  if (typed()) return () => answer(typedAnswer(typed(), images[current]));
  return target === search ? undefined : accept;
}

// Each press of these moves by one image, however soon it follows the last.
const isArrowButton = target => target.matches("#back, #forward");

let keyThatActed;
let enterBlockedUntil = -Infinity;
let lastClick;

// Two presses with some other input between them are both meant.
function endGesture() {
  enterBlockedUntil = -Infinity;
  lastClick = undefined;
}

addEventListener("keydown", event => {
  if (event.isComposing) return;
  const isEnter = event.key === "Enter";
  const action = actionOf(event);
  // A held key neither labels one image after another, nor types into the field that it opened.
  const isHeld = event.repeat && (action || event.code === keyThatActed) && !event.key.startsWith("Arrow");
  if (isHeld || (isEnter && event.timeStamp < enterBlockedUntil)) return event.preventDefault();
  endGesture();
  // The field or button may lose the focus, and a second Enter would then accept an unseen guess.
  const mayDouble = isEnter && action && (typed() || event.target.matches("button")) && !isArrowButton(event.target);
  if (mayDouble) enterBlockedUntil = event.timeStamp + DOUBLE_ENTER_MS;
  keyThatActed = action && event.code;
  if (!action) return;
  event.preventDefault();
  action();
});

// The first click changes what is under the pointer, so the second is stopped wherever it lands.
function isSecondClick(event) {
  if (!lastClick || (event.target === lastClick.target && isArrowButton(event.target))) return false;
  const isSoon = event.timeStamp - lastClick.timeStamp < DOUBLE_TAP_MS;
  const isNear = Math.hypot(event.clientX - lastClick.clientX, event.clientY - lastClick.clientY) < DOUBLE_TAP_PIXELS;
  // Not every browser counts the taps on a touch screen.
  return event.detail > 1 || (isSoon && isNear && event.target.closest("#answers") !== null);
}

addEventListener("click", event => {
  if (!event.detail) return; // A key pressed the button.
  // After a click with the mouse, Enter accepts the guess instead of pressing that button again.
  event.target.closest("button")?.blur();
  if (isSecondClick(event)) return event.stopPropagation();
  endGesture();
  lastClick = event;
}, { capture: true });

// The field takes the place of “Add”, and would swallow the next keys after a double click on it.
search.onmousedown = event => {
  if (event.detail > 1 && lastClick?.target !== search) event.preventDefault();
};

search.oninput = () => {
  endGesture();
  setDraft(current, search.value);
  show();
};

// The same page in another tab.
addEventListener("storage", event => {
  if (event.key !== content.key && event.key !== NOTES_KEY) return;
  loadWork();
  search.value = drafts.get(current) ?? "";
  show();
});
