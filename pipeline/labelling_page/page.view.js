// Drawing the page. Names come from users, so they only ever enter it as text.

const cards = new Map(content.classes.map(each => [each.name, card(each.name, each.examples)]));
const tiles = images.map(tile);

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
    visit(place);
    scrollTo(0, 0);
  };
  const picture = element("img", { src: image.picture, alt: image.name });
  return element("button", { title: image.name, onclick }, picture, element("span", {}));
}

function show() {
  const image = images[current];
  const done = labels.filter(Boolean).length;
  byId("picture").src = image.picture;
  byId("place").textContent = `${current + 1} of ${images.length}`;
  byId("name").textContent = image.name;
  byId("present").textContent = image.present;
  byId("guess").textContent = image.guess;
  byId("label").textContent = labels[current] || "none yet";
  byId("progress").textContent = `${done} of ${images.length} labelled`;
  byId("finished").hidden = done < images.length;
  byId("unknown").classList.toggle("chosen", labels[current] === unknown);
  byId("accept").classList.toggle("keyless", typed() !== "" || !enterAccepts());
  byId("undo").disabled = changes.length === 0;
  byId("latest").textContent = changes.length ? latestChange() : "";
  tiles.forEach((each, place) => {
    each.lastChild.textContent = drafts.has(place) ? `${drafts.get(place)}?` : labels[place] || "…";
    each.classList.toggle("chosen", labels[place] !== "");
    each.classList.toggle("current", place === current);
  });
  showClasses(image);
}

function latestChange() {
  const [place] = changes.at(-1);
  return `Last change: image ${place + 1} ${labels[place] ? `is “${labels[place]}”` : "has no label"}.`;
}

function showClasses(image) {
  for (const name of named) {
    const examples = images.filter((_, place) => labels[place] === name).slice(0, 3);
    cards.set(name, card(name, examples.map(each => each.picture)));
  }
  const text = typed();
  const offered = matching(text, leading(image));
  const keys = new Map([...activeKeys()].map(([key, name]) => [name, key]));
  const entered = text ? typedAnswer(text, image) : image.guess;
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
