"use strict";
// Data reaches the page only as text nodes and attribute values, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const DAY = 864e5;
const LISTED_KEYS = 200;
const CHARTED = 400;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const soft = (...text) => html("span", { class: "soft" }, text);
const number = (value) => value.toLocaleString("en-US");
const counted = (count, one, many = one + "s") => `${number(count)} ${count === 1 ? one : many}`;
const when = (time) => time.replace("T00:00:00Z", "").replace("T", " ").replace("Z", "");
const toSecond = (time) => when(time.replace(/\.\d+/, ""));
const instant = (time) => (time.startsWith("@") ? time.slice(1) / 1000 : Date.parse(time));
const day = (millis) => new Date(millis).toJSON()?.slice(0, 10) ?? "";
const greatest = (values, least = -Infinity) => values.reduce((a, b) => Math.max(a, b), least);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const ends = (first, last) => html("div", { class: "ends" }, soft(first), soft(last));

const card = (id, title, aside, ...body) =>
  html("section", { id, class: "card" }, html("div", { class: "heading" }, html("h3", {}, title), aside), body);

function table(head, rows) {
  const cell = (value) => (value instanceof Node ? value : html("td", {}, value));
  const row = (cells) => (cells instanceof Node ? cells : html("tr", {}, cells.map(cell)));
  const header = html("thead", {}, html("tr", {}, head.map((name) => html("th", {}, name))));
  return html("div", { class: "scroll" }, html("table", {}, header, html("tbody", {}, rows.map(row))));
}

/** Spans of time on an axis from `start` to `end`. */
function track([start, end], spans) {
  const at = (time) => (100 * (Math.min(Math.max(time, start), end) - start)) / (end - start);
  const bar = ({ from, to, pale }) =>
    html("i", { class: pale ? "pale" : "", style: `left:${at(from)}%;width:${at(to) - at(from)}%` });
  return html("span", { class: "track" }, spans.map(bar));
}

function graph(current) {
  const [width, height, across, down] = [216, 44, 272, 54];
  const nodes = new Map();
  const filled = [];
  const place = (name, depth, model) => {
    filled[depth] = (filled[depth] ?? 0) + 1;
    nodes.set(name, { name, depth, model, row: filled[depth] - 1 });
  };
  // Models come after those that they read.
  for (const model of data.models) {
    for (const name of model.reads) if (!nodes.has(name)) place(name, 0);
    place(model.name, greatest(model.reads.map((name) => nodes.get(name).depth + 1), 0), model);
  }
  const rows = greatest(filled, 1);
  const x = (node) => 1 + node.depth * across;
  const y = (node) => 1 + (node.row + (rows - filled[node.depth]) / 2) * down;
  const edge = (from, to) => {
    const [x1, y1, x2, y2] = [x(from) + width, y(from) + height / 2, x(to), y(to) + height / 2];
    return svg("path", { d: `M${x1} ${y1}C${x1 + 34} ${y1} ${x2 - 34} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4` });
  };
  const box = (node) => {
    const { name, model } = node;
    const link = model?.shown ? { href: "#" + encodeURIComponent(name) } : {};
    return svg(
      model?.shown ? "a" : "g",
      { ...link, class: !model ? "source" : model === current ? "current" : "" },
      svg("title", {}, name),
      svg("rect", { x: x(node), y: y(node), width, height, rx: 7 }),
      svg("text", { x: x(node) + 11, y: y(node) + 19 }, name.length > 24 ? name.slice(0, 23) + "…" : name),
      svg("text", { x: x(node) + 11, y: y(node) + 34 }, model ? model.kind || "has a mistake" : "source"),
    );
  };
  const edges = data.models.map((model) => model.reads.map((name) => edge(nodes.get(name), nodes.get(model.name))));
  const size = { width: (filled.length - 1) * across + width + 2, height: (rows - 1) * down + height + 2 };
  return html("nav", { class: "card graph scroll", "aria-label": "Models" }, svg("svg", size, edges, [...nodes.values()].map(box)));
}

/** What a chart stacks: a colour, a name, and how to count it. */
const series = (isHistory, steps) =>
  isHistory
    ? [
        ["added", "new", (counts) => Math.max(0, counts.opened - counts.closed)],
        ["changed", "changed", (counts) => counts.closed],
        ["removed", "deleted", (counts) => counts.deleted],
        steps.some((step) => step.counts.updated) && ["updated", "updated", (counts) => counts.updated ?? 0],
      ].filter(Boolean)
    : [
        ["added", "added", (counts) => counts.added],
        ["removed", "removed", (counts) => counts.removed],
      ];

/** Each step has a time, counts, and the cells that describe it under `head`. */
function changes(id, title, isHistory, head, all) {
  const stack = series(isHistory, all);
  const steps = all.slice(-CHARTED);
  const totals = steps.map((step) => stack.reduce((sum, [, , count]) => sum + count(step.counts), 0));
  // The first load would flatten all that came after it.
  const rest = greatest(totals.slice(1), 0);
  const isCut = rest > 0 && totals[0] > 3 * rest;
  const top = isCut ? rest * 1.15 : greatest(totals, 1);
  const bar = ({ time, counts }, index) => {
    const said = stack.map(([, name, count]) => `${number(count(counts))} ${name}`).join(", ");
    const part = ([color, , count]) =>
      count(counts) > 0 && html("i", { class: color, style: `height:${(100 * count(counts)) / Math.max(top, totals[index])}%` });
    return html("div", { title: `${when(time)}: ${said}`, class: totals[index] > top ? "cut" : "" }, stack.map(part));
  };
  const notes = [
    all.length > steps.length && `The last ${CHARTED} are drawn.`,
    isCut && `The first bar, of ${number(totals[0])}, is cut off.`,
    `The tallest ${isCut ? "other " : ""}bar is ${number(isCut ? rest : greatest(totals, 0))}.`,
  ];
  const row = (step) => [...step.cells, ...stack.map(([, , count]) => number(count(step.counts)))];
  const list = table([...head, ...stack.map(([, name]) => name)], all.map(row).reverse());
  return card(
    id,
    title,
    html("span", { class: "legend soft" }, stack.map(([color, name]) => html("span", { class: color }, name))),
    all.length < 2
      ? list
      : [
          html("div", { class: "chart", role: "img", "aria-label": title }, steps.map(bar)),
          html("div", { class: "ends" }, [toSecond(steps[0].time), notes.filter(Boolean).join(" "), toSecond(steps.at(-1).time)].map((text) => soft(text))),
          html("details", {}, html("summary", {}, "As a table"), list),
        ],
  );
}

function runs(stored) {
  const step = (run) => ({
    time: run.execution_time,
    counts: run,
    cells: [run.run, run.operation + (run.undone ? " (undone)" : ""), toSecond(run.execution_time)],
  });
  return changes("runs", "Changes per run", !!stored.history, ["run", "operation", "time"], stored.runs.map(step));
}

function batches(stored) {
  const step = (batch) => ({ ...batch, cells: [when(batch.time), batch.files.join(", "), number(batch.rows)] });
  return changes("batches", "Changes per batch", !!stored.history, ["batch", "files", "rows"], stored.batches.map(step));
}

function owners(all) {
  const starts = all.flatMap((batch) => [batch.start, batch.time]).filter(Boolean).map(instant);
  const axis = [least(starts) - (all.some((batch) => batch.owned && !batch.owned.from) ? DAY : 0), greatest(starts) + DAY];
  const row = ({ time, start, owned, owns }) => {
    const spans = [
      start && { from: instant(start), to: instant(time) + DAY, pale: true },
      owned && { from: owned.from ? instant(owned.from) : -Infinity, to: owned.to ? instant(owned.to) : Infinity },
    ];
    return [when(time), owns ?? "nothing", html("td", { class: "wide" }, track(axis, spans.filter(Boolean)))];
  };
  const head = ["batch", "owns", ends(day(axis[0]), day(axis[1] - 1))];
  return table(head, all.map(row).reverse());
}

function ownership({ scopes, count }) {
  const body = html("div", {}, owners(scopes[0].batches));
  const choice = html("select", { "aria-label": "Scope" }, scopes.map(({ name }) => html("option", {}, name)));
  choice.addEventListener("change", () => body.replaceChildren(owners(scopes[choice.selectedIndex].batches)));
  const cut = count > scopes.length ? `the first ${number(scopes.length)} of ` : "";
  const scoped = scopes[0].name && html("p", {}, choice, " ", soft(`Choose among ${cut}${counted(count, "scope")}.`));
  return card("owners", "Which batch owns which days", soft("Pale days were replaced by a later batch."), scoped, body);
}

function columns(history) {
  const ranked = history.columns.map((name, index) => [name, history.changes[index]]).filter(([, count]) => count > 0);
  ranked.sort((a, b) => b[1] - a[1]);
  const rank = ([name, count]) => [
    html("span", { title: name }, name),
    html("i", { style: `width:${(100 * count) / ranked[0][1]}%` }),
    soft(number(count)),
  ];
  const body = ranked.length ? html("div", { class: "ranks" }, ranked.slice(0, 10).map(rank)) : soft("No value has changed.");
  return card("columns", "Columns that change most", history.sampled && soft("in the sample"), body);
}

function timelines(model) {
  const { history, rows, runs, batches } = model.table;
  const keys = history.keys.map(({ key, count, versions, taken_back }) => ({
    label: key.map((part) => part ?? "NULL").join(" · "),
    count,
    versions: versions.map(([from, to, values, changed, earlier, repair]) => ({ from, to, values, changed, earlier, repair })),
    takenBack: taken_back ?? [],
    text: [key, versions.map((version) => version[2])].flat(2).join("\n").toLowerCase(),
  }));
  const events = (key) => key.count + (key.versions.at(-1).to ? 0.5 : 0);
  keys.sort((a, b) => events(b) - events(a));
  // 1970-01-01 stands for an unknown start, so the axis leaves it out.
  const bounds = keys.flatMap((key) => key.versions.flatMap(({ from, to }) => [from, to]));
  const seen = batches?.map((batch) => batch.time) ?? [];
  const known = [...bounds, ...seen].filter(Boolean).map(instant).filter((time) => time !== 0);
  const times = known.length ? known : runs.map((run) => instant(run.execution_time));
  const margin = (greatest(times) - least(times)) / 12 || DAY;
  const axis = [least(times) - margin, greatest(times) + margin];
  const spans = (key) =>
    key.versions.map(({ from, to }, index) => ({
      from: instant(from),
      to: to ? instant(to) : Infinity,
      pale: (key.versions.length - index) % 2 === 0,
    }));

  const detail = html("div", { class: "versions" });
  const list = html("div", { class: "keys" });
  const tally = html("p", { class: "soft", role: "status" });
  const search = html("input", { type: "search", placeholder: "Search keys and values", "aria-label": "Search keys and values" });
  const valued = history.columns.map((_, index) => index).filter((index) => !history.key.includes(history.columns[index]));

  const operations = new Map(runs.map((run) => [run.run, run.operation]));
  const named = (run) => `${operations.get(run)} ${run}`;

  function open(key, button) {
    for (const other of list.children) other.setAttribute("aria-pressed", other === button);
    // In a wide table the columns that changed would be out of sight.
    const hasChanged = (column) => key.versions.some((version) => version.changed.includes(column));
    const others = [...valued].sort((a, b) => hasChanged(b) - hasChanged(a));
    const lines = key.versions.flatMap(({ from, to, values, changed, earlier, repair }, index) => {
      const cell = (column) => {
        const marks = [changed.includes(column) && "differs", values[column] === null && "null"];
        return html("td", { class: marks.filter(Boolean).join(" ") }, values[column] ?? "NULL");
      };
      const next = key.versions[index + 1]?.from;
      const gap = to && to !== next && (next ? `absent until ${when(next)}` : "deleted");
      const note = gap && html("tr", { class: "gap" }, html("td", {}, when(to)), html("td", { colspan: others.length + 1 }, gap));
      const overwrite = ([until, old]) => {
        const was = (column) => old[history.overwritten.indexOf(history.columns[column])];
        const cells = others.map((column) => html("td", {}, was(column) === null ? "NULL" : was(column)));
        return html("tr", { class: "gap overwritten" }, html("td", { colspan: 2 }, `overwritten ${when(until)}`), cells);
      };
      const mark = repair && html("td", { class: "repaired" }, `changed by ${named(repair)}`);
      return [[when(from), to ? when(to) : "open", ...others.map(cell), mark].filter(Boolean), ...(earlier ?? []).map(overwrite), note].filter(Boolean);
    });
    for (const [run, from, to, values] of key.takenBack) {
      const cells = [when(from), to ? when(to) : "open", ...others.map((column) => values[column] ?? "NULL")];
      const why = html("td", { class: "repaired" }, `taken back by ${named(run)}`);
      lines.push(html("tr", { class: "gap taken-back" }, cells.map((text) => html("td", {}, text)), why));
    }
    const cut = key.count > key.versions.length ? `, of which the last ${number(key.versions.length)} are shown` : "";
    detail.replaceChildren(
      html("div", { class: "heading" }, html("h2", {}, key.label), soft(counted(key.count, "version") + cut)),
      track(axis, spans(key)),
      ends(day(axis[0]), day(axis[1])),
      table(["from", "to", ...others.map((index) => history.columns[index])], lines),
    );
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    const rank = (key) => (key.label.toLowerCase() === wanted ? 2 : key.label.toLowerCase().includes(wanted) ? 1 : 0);
    const found = keys.filter((key) => rank(key) > 0 || key.text.includes(wanted)).sort((a, b) => rank(b) - rank(a));
    const entry = (key) => {
      const button = html("button", { type: "button" }, html("span", {}, key.label), track(axis, spans(key)), soft(key.count));
      button.addEventListener("click", () => open(key, button));
      return button;
    };
    list.replaceChildren(...found.slice(0, LISTED_KEYS).map(entry));
    const more = found.length > LISTED_KEYS ? `; the first ${LISTED_KEYS} are listed` : "";
    tally.textContent = `${number(found.length)} of ${counted(keys.length, "key")}${more}`;
    if (found.length) open(found[0], list.firstChild);
    else detail.replaceChildren(soft(history.sampled ? "No key of the sample matches." : "No key matches."));
  }
  search.addEventListener("input", filter);
  filter();

  const held = keys.reduce((sum, key) => sum + key.count, 0);
  const scope = history.sampled
    ? `A random sample: ${counted(keys.length, "key")}, with ${number(held)} of the ${number(rows)} versions. For any other key: everwas history ${model.name} KEY`
    : "Every key, those with the most versions first";
  const body = html("div", { class: "explorer" }, html("div", {}, search, list, tally), detail);
  return card("timelines", `Timelines by ${history.key.join(", ")}`, soft(scope), body);
}

function repairs(stored) {
  const entries = new Map(stored.runs.map((run) => [run.run, run]));
  const line = ({ run, cause, from, changed }) => {
    const { operation, execution_time } = entries.get(run);
    const why = operation !== "run" ? operation : cause === "late" ? "late delivery" : "repair of a model that it reads";
    return [String(run), toSecond(execution_time), why, from ? when(from) : changed ? "the start" : "nothing changed"];
  };
  const lines = stored.repairs.toReversed().map(line);
  return card("repairs", "Changes of the past", soft("newest first"), table(["run", "time", "cause", "changed from"], lines));
}

function page(model) {
  const stored = model.table;
  const history = stored?.history;
  const figure = (count, one, many = one + "s") => soft(html("b", {}, number(count)), count === 1 ? one : many);
  const figures = stored && [
    history && !history.sampled && figure(history.keys.length, "key"),
    history && figure(history.open, "open", "open"),
    figure(stored.rows, history ? "version" : "row"),
    stored.batches && figure(stored.batches.length, "batch", "batches"),
    figure(stored.runs.length, "run"),
  ];
  const heading = html("div", { class: "heading" }, html("h2", {}, model.name), soft(model.kind), html("div", { class: "figures" }, figures));
  if (!stored) {
    const why = model.problem ?? "It has no table: it stores nothing, or it has not run yet.";
    return html("main", {}, heading, html("p", { class: model.problem ? "card problem" : "card soft" }, why));
  }
  const hasBatches = stored.batches?.length > 0;
  return html(
    "main",
    {},
    heading,
    hasBatches && stored.windows?.count > 0 && ownership(stored.windows),
    html("div", { class: "pair" }, hasBatches ? batches(stored) : runs(stored), history && columns(history)),
    history && timelines(model),
    stored.repairs.length > 0 && repairs(stored),
    hasBatches && runs(stored),
  );
}

function show() {
  const shown = data.models.filter((model) => model.shown);
  const named = shown.find((model) => "#" + encodeURIComponent(model.name) === location.hash);
  const model = named ?? shown.find((model) => model.table?.history) ?? shown.find((model) => model.table) ?? shown[0];
  const made = `everwas ${data.version} · made ${toSecond(data.made)} · times are UTC`;
  document.title = `${model.name} · ${data.project}`;
  document.body.replaceChildren(html("header", {}, html("h1", {}, data.project), soft(made)), graph(model), page(model));
}
addEventListener("hashchange", show);
show();
