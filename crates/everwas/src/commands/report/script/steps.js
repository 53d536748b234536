// The cards of batches and of runs: a chart, a table, and the keys of the step that is chosen.

const CHARTED = 400;
/** How many keys of a group are listed before one asks for all. */
const FIRST_KEYS = 60;

/** What a chart stacks. */
function seriesOf(view, steps) {
  const added = { color: "added", name: "added", count: (counts) => counts.added };
  const removed = { color: "removed", name: "removed", count: (counts) => counts.removed };
  if (!view.history) return [added, removed];
  const updated = { color: "updated", name: "updated", count: (counts) => counts.updated };
  return [
    { color: "added", name: "new", count: (counts) => Math.max(0, counts.opened - counts.closed) },
    { color: "changed", name: "changed", count: (counts) => counts.closed },
    { color: "removed", name: "deleted", count: (counts) => counts.deleted },
    ...(steps.some((step) => step.counts.updated) ? [updated] : []),
  ];
}

const stepAddress = (view, step) => address({ model: view.name, ...step.place });
const countsText = (series, step) => series.map(({ name, count }) => `${number(count(step.counts))} ${name}`).join(", ");

function chart(view, series, all) {
  const steps = all.slice(-CHARTED);
  const totals = steps.map((step) => sum(series.map(({ count }) => count(step.counts))));
  // The first load would flatten all that came after it.
  const rest = greatest(totals.slice(1), 0);
  const isCut = rest > 0 && totals[0] > 3 * rest;
  const top = isCut ? rest * 1.15 : greatest(totals, 1);
  const bar = (step, index) => {
    const part = ({ color, count }) => {
      const height = (100 * count(step.counts)) / Math.max(top, totals[index]);
      return height > 0 && html("i", { class: color, style: `height:${height}%` });
    };
    const title = `${toSecond(step.time)}: ${countsText(series, step)}`;
    const look = classes(totals[index] > top && "cut");
    return html("a", { href: stepAddress(view, step), title, ...look }, series.map(part));
  };
  const remarks = [
    view.history && "Choose a bar to list its keys.",
    all.length > steps.length && `The last ${CHARTED} are drawn.`,
    isCut && `The first bar, of ${number(totals[0])}, is cut off.`,
    `The tallest ${isCut ? "other " : ""}bar is ${number(isCut ? rest : greatest(totals, 0))}.`,
  ];
  const bars = oneTabStop(html("div", { class: "chart", role: "group", "aria-label": "Bars" }, steps.map(bar)));
  const ends = html("div", { class: "ends" }, soft(toSecond(steps[0].time)), soft(toSecond(steps.at(-1).time)));
  return { bars, parts: [bars, ends, html("p", { class: "soft" }, remarks.filter(Boolean).join(" "))] };
}

function keyGroup(view, step, { color, name, entries }) {
  const sorted = entries.toSorted((a, b) => BY_LABEL.compare(a.key.label, b.key.label));
  const entry = ({ key, detail }) =>
    link(address({ model: view.name, ...step.place, key: key.id }), html("b", {}, key.label), detail && soft(detail));
  const first = sorted.slice(0, FIRST_KEYS).map(entry);
  const list = html("div", { class: "chips", role: "group", "aria-label": name }, first);
  const more = html("button", { type: "button" }, `Show all ${number(sorted.length)}`);
  more.addEventListener("click", () => {
    fill(list, {}, sorted.slice(FIRST_KEYS).map(entry));
    setTabStop(list, list.children[FIRST_KEYS]);
    list.children[FIRST_KEYS].focus();
    more.remove();
  });
  const title = legend([[color, `${name}: ${counted(sorted.length, "key")}`]]);
  return html("div", { class: `group ${color}` }, title, oneTabStop(list), sorted.length > FIRST_KEYS && more);
}

function stepDetail(view, series, steps, step) {
  const { groups, notes } = touchedBy(view, step);
  const filled = groups.filter(({ entries }) => entries.length > 0);
  // On a phone, a bar among hundreds is too thin to hit.
  const neighbour = (offset, rel, text) => {
    const other = steps[steps.indexOf(step) + offset];
    return other && html("a", { href: stepAddress(view, other), rel }, text);
  };
  const close = link(address({ model: view.name }), "Close");
  const moves = [neighbour(-1, "prev", "Older"), neighbour(1, "next", "Newer"), close];
  return [
    heading(html("h3", {}, step.title), soft(countsText(series, step)), html("span", { class: "moves" }, moves)),
    notes.map((text) => note(text)),
    filled.map((group) => keyGroup(view, step, group)),
    filled.length + notes.length === 0 && soft("It changed no key."),
  ];
}

/** `unit` is "batch" or "run". `cells` gives a step's cells under `head`, of which the first becomes its link. */
function stepsCard(view, { id, unit, steps, earlier, head, cells }) {
  const series = seriesOf(view, steps);
  const row = (step) => {
    const [first, ...others] = cells(step);
    const counts = series.map(({ count }) => number(count(step.counts)));
    return [link(stepAddress(view, step), first), ...others, ...counts];
  };
  const list = oneTabStop(table([...head, ...series.map(({ name }) => name)], steps.map(row).reverse()));
  list.classList.add("rows");
  list.addEventListener("click", ({ target }) => {
    const isSelecting = !getSelection().isCollapsed;
    if (!target.closest("a") && !isSelecting) target.closest("tr")?.querySelector("a")?.click();
  });

  const detail = html("div", { class: "step", tabindex: -1 });
  const drawn = steps.length > 1 && chart(view, series, steps);
  const folded = drawn && html("details", {}, html("summary", {}, "As a table"), list);
  const body = drawn ? [drawn.parts, detail, folded] : [list, detail];
  const older = counted(earlier, `older ${unit}`, `older ${id}`);
  const leftOut = earlier > 0 && note(`The page leaves out ${older}.`, moreRoom(view));
  const node = card(id, `Changes per ${unit}`, legend(series.map(({ color, name }) => [color, name])), leftOut, body);

  let shown;
  function update(place) {
    const wanted = place[unit];
    if (wanted === shown) return;
    shown = wanted;
    const step = steps.find((each) => each.place[unit] === wanted);
    const focused = document.activeElement;
    const missing = wanted && note(`The page has no ${unit} ${wanted}.`);
    refill(detail, step ? stepDetail(view, series, steps, step) : missing);
    for (const group of [drawn.bars, list].filter(Boolean)) markCurrent(group, step && stepAddress(view, step));
    if (!wanted) return;
    // The focus stays on a bar or a row, and on Older or Newer though those are drawn again.
    const sameMove = linksIn(detail).find((each) => each.rel && each.rel === focused.rel);
    if (!node.contains(focused)) (sameMove ?? detail).focus({ preventScroll: true });
    detail.scrollIntoView({ block: "nearest" });
  }
  return { node, update };
}

function batchesCard(view) {
  return stepsCard(view, {
    id: "batches",
    unit: "batch",
    steps: view.batches,
    earlier: view.earlierBatches,
    head: ["batch", "files", "rows"],
    cells: (batch) => [when(batch.time), batch.files.join(", "), number(batch.rows ?? 0)],
  });
}

function runsCard(view) {
  return stepsCard(view, {
    id: "runs",
    unit: "run",
    steps: view.runs,
    earlier: view.earlierRuns,
    head: ["run", "operation", "time"],
    cells: (run) => [String(run.run), run.operation + (run.undone ? " (undone)" : ""), toSecond(run.time)],
  });
}
