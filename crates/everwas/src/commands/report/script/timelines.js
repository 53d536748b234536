// The card in which one finds a key and reads its versions.

const LISTED_KEYS = 200;

const shortestGap = (key) => key.gaps.reduce((a, b) => (b.length < a.length ? b : a));

/** The choices that narrow the list, by their names in an address. */
const KEY_FILTERS = new Map([
  ["", { name: "All keys", pick: (keys) => keys }],
  [
    "gaps",
    {
      name: "With a gap, shortest first",
      pick: (keys) => keys.filter((key) => key.gaps.length).sort((a, b) => shortestGap(a).length - shortestGap(b).length),
      reason: (key) => gapText(shortestGap(key)),
    },
  ],
  [
    "deleted",
    {
      name: "Deleted and not back",
      pick: (keys) => keys.filter((key) => key.isDeleted),
      reason: (key) => `deleted ${when(key.versions.at(-1).to)}`,
    },
  ],
]);

function sampleNote(view) {
  const held = sum(view.keys.map((key) => key.count));
  const size = `${counted(view.keys.length, "key")}, with ${number(held)} of the ${number(view.stored.rows)} versions`;
  const others = [command("history", view.name, "KEY"), " shows any other key."];
  return note(`A random sample: ${size}. `, others, moreRoom(view));
}

function missingKey(view, id) {
  if (!view.history.sampled) return note(`This history has no key ${id}.`);
  return note(`The key ${id} is not in the sample. Try `, command("history", view.name, "KEY"), ".");
}

function timelinesCard(view) {
  const { history, keys } = view;
  const axis = historyAxis(view);
  const detail = html("div", { class: "versions", tabindex: -1 });
  const list = oneTabStop(html("div", { class: "keys", role: "group", "aria-label": "Keys" }));
  const tally = html("p", { class: "soft", role: "status" });
  const search = searchField("Search keys, values and dates", list);
  const option = ([value, { name, pick }]) => html("option", { value }, `${name} (${number(pick(keys).length)})`);
  const choice = html("select", { "aria-label": "Which keys" }, [...KEY_FILTERS].map(option));

  let place = {};
  let found = [];
  let listed;

  function drawList(chosen) {
    const words = wordsOf(place.search ?? "");
    const filter = KEY_FILTERS.get(choice.value);
    found = findKeys(view, filter.pick(keys), words);
    const reason = (...text) => html("span", { class: "reason soft" }, text);
    const matched = ({ name, text }) => reason(name && `${name}: `, marked(text, words, LEAD));
    const entry = ({ key, facts }) => {
      const label = html("span", {}, marked(key.label, words));
      const reasons = facts.filter((fact) => !fact.isLabel).map(matched);
      if (filter.reason && reasons.length === 0) reasons.push(reason(filter.reason(key)));
      return link(address({ ...place, key: key.id }), label, keyTrack(axis, key), soft(key.count), reasons);
    };
    // A link may lead to a key that is too far down to be listed.
    const entries = found.filter(({ key }, index) => index < LISTED_KEYS || key === chosen);
    refill(list, entries.map(entry));
    const more = found.length > LISTED_KEYS ? `; the first ${LISTED_KEYS} are listed` : "";
    tally.textContent = `${number(found.length)} of ${counted(keys.length, "key")}${more}`;
  }

  function draw() {
    const chosen = keys.find((key) => key.id === place.key);
    const entryOf = (key) => markCurrent(list, key && address({ ...place, key: key.id }));
    // Drawing the list again would take the focus out of it.
    const wanted = address({ ...place, key: undefined });
    if (wanted !== listed || (chosen && !entryOf(chosen))) drawList(chosen);
    listed = wanted;

    const key = place.key === undefined ? found[0]?.key : chosen;
    const entry = entryOf(key);
    if (entry) scrollWithin(list, entry);
    if (key) refill(detail, keyDetail(view, axis, key));
    else if (place.key !== undefined) refill(detail, missingKey(view, place.key));
    else refill(detail, soft(history.sampled ? "No key of the sample matches." : "No key matches."));
  }

  function narrow() {
    place = { ...place, search: search.value, only: choice.value, key: undefined };
    replacePlace(place);
    draw();
  }
  search.addEventListener("input", narrow);
  choice.addEventListener("change", narrow);

  function showDetail() {
    if (!list.contains(document.activeElement)) detail.focus({ preventScroll: true });
    detail.scrollIntoView({ block: "nearest" });
  }

  function update(next, isRepeat) {
    const isAskedFor = next.key !== undefined && (next.key !== place.key || isRepeat);
    place = next;
    search.value = place.search ?? "";
    choice.value = KEY_FILTERS.has(place.only) ? place.only : "";
    draw();
    if (isAskedFor) showDetail();
  }

  const body = html("div", { class: "explorer" }, html("div", {}, search, choice, list, tally), detail);
  const scope = !history.sampled && soft("Every key, those with the most versions first");
  const node = card("timelines", `Timelines by ${history.key.join(", ")}`, scope, history.sampled && sampleNote(view), body);
  return { node, update };
}
