// The cards that are only read: which batch owns which days, the columns that change, and the repairs.

const RANKED_COLUMNS = 10;

function ownersTable(batches) {
  const times = batches.flatMap((batch) => [batch.start, batch.time]);
  const axis = axisOver(times.filter(Boolean).map(instant));
  const row = ({ time, start, owned, owns }) => {
    const spans = [
      start && { from: instant(start), to: instant(time) + DAY, look: "pale" },
      owned && { from: owned.from ? instant(owned.from) : -Infinity, to: owned.to ? instant(owned.to) : Infinity },
    ];
    return [when(time), owns ?? "nothing", html("td", { class: "wide" }, track(axis, spans.filter(Boolean)))];
  };
  return table(["batch", "owns", axisLabels(axis)], batches.map(row).reverse());
}

function ownersCard({ scopes, count }) {
  const body = html("div", {}, ownersTable(scopes[0].batches));
  const choice = html("select", { "aria-label": "Scope" }, scopes.map(({ name }) => html("option", {}, name)));
  choice.addEventListener("change", () => refill(body, ownersTable(scopes[choice.selectedIndex].batches)));
  const cut = count > scopes.length ? `the first ${number(scopes.length)} of ` : "";
  const scoped = scopes[0].name && html("p", {}, choice, " ", soft(`Choose among ${cut}${counted(count, "scope")}.`));
  const colors = legend([["updated", "owned"], ["replaced", "replaced by a later batch"]]);
  return card("owners", "Which batch owns which days", colors, scoped, body);
}

function columnsCard(history) {
  const ranked = history.columns
    .map((name, index) => ({ name, count: history.changes[index] }))
    .filter(({ count }) => count > 0)
    .sort((a, b) => b.count - a.count)
    .slice(0, RANKED_COLUMNS);
  const rank = ({ name, count }) => [
    html("span", { title: name }, name),
    html("i", { style: `width:${(100 * count) / ranked[0].count}%` }),
    soft(number(count)),
  ];
  const none = history.sampled ? "No value of the sample has changed." : "No value has changed.";
  const body = ranked.length ? html("div", { class: "ranks" }, ranked.map(rank)) : soft(none);
  return card("columns", "Columns that change most", history.sampled && soft("in the sample"), body);
}

function repairsCard(view) {
  const row = (run) => {
    const { cause, from, changed } = run.repair;
    const ofRun = cause === "late" ? "late delivery" : "repair of a model that it reads";
    const reach = changed ? "the start" : "nothing changed";
    return [
      link(stepAddress(view, run), String(run.run)),
      toSecond(run.time),
      run.operation === "run" ? ofRun : run.operation,
      from ? when(from) : reach,
    ];
  };
  const rows = view.runs.filter((run) => run.repair).map(row).reverse();
  if (rows.length === 0) return null;
  const scope = view.earlierRuns ? `in the last ${counted(view.runs.length, "run")}, newest first` : "newest first";
  const list = oneTabStop(table(["run", "time", "cause", "changed from"], rows));
  return card("repairs", "Changes of the past", soft(scope), list);
}
