// One key's versions, as a track and as a table.

/** The axis that all keys of a history share. */
function historyAxis(view) {
  const bounds = view.keys.flatMap((key) => key.versions.flatMap(({ from, to }) => [from, to]));
  const known = bounds.filter(Boolean).map(instant).filter((time) => time !== 0);
  // A run may be years after its rows' own times, and would push them all into a corner.
  const deliveries = view.hasOwnTimes && known.length ? view.batches : view.deliveries;
  return axisOver([...known, ...deliveries.map(({ at }) => at)]);
}

function keyTrack(axis, key) {
  const versions = key.versions.map(({ from, to, hasStart }, index) => ({
    from: hasStart ? instant(from) : -Infinity,
    to: to ? instant(to) : Infinity,
    look: (key.versions.length - index) % 2 === 0 && "pale",
  }));
  // Gaps are drawn last, and with a least width, so that one of a day shows among years.
  const gaps = key.gaps.map(({ from, to }) => ({ from: instant(from), to: instant(to), look: "gap" }));
  return track(axis, [...versions, ...gaps]);
}

function versionsTable(view, key) {
  const { history } = view;
  // In a wide table the columns that changed would be out of sight.
  const hasChanged = (column) => key.versions.some((version) => version.changed.includes(column));
  const columns = [...history.columns.keys()]
    .filter((column) => !history.key.includes(history.columns[column]))
    .sort((a, b) => hasChanged(b) - hasChanged(a));

  /** A time leads to the batch or run that brought the event, where that is certain. */
  const timeCell = (text, isIt) => {
    const event = key.events.find(isIt);
    const place = event?.isSure && event.delivery?.place;
    return place ? link(address({ model: view.name, ...place, key: key.id }), text) : text;
  };
  const repairCell = (what, run) => html("td", { class: "repaired" }, `${what} by ${runName(view, run)}`);
  const endOf = ({ to }) => (to ? when(to) : "open");

  const versionRow = (version) => {
    const cell = (column) => {
      const value = version.values[column];
      return html("td", classes(version.changed.includes(column) && "differs", value === null && "null"), value ?? "NULL");
    };
    const start = timeCell(startOf(view, version), (event) => event.version === version && opens(event));
    const marks = version.repair ? [repairCell("changed", version.repair)] : [];
    return [start, endOf(version), ...columns.map(cell), ...marks];
  };
  const overwriteRow = ([until, old]) => {
    const cell = (column) => {
      const value = old[history.overwritten.indexOf(history.columns[column])];
      return html("td", {}, value === null ? "NULL" : value);
    };
    const time = html("td", { colspan: 2 }, `overwritten ${when(until)}`);
    return html("tr", { class: "aside overwritten" }, time, columns.map(cell));
  };
  const absenceRow = (version) => {
    const gap = key.gaps.find(({ from }) => from === version.to);
    if (!gap && !(version.to && version === key.versions.at(-1))) return null;
    const time = timeCell(when(version.to), (event) => event.version === version && event.kind === "deleted");
    const text = gap ? `absent for ${duration(gap.length)}, until ${when(gap.to)}` : "deleted";
    const cells = [html("td", {}, time), html("td", { colspan: columns.length + 1 }, text)];
    return html("tr", { class: "aside absent" }, cells);
  };
  const takenBackRow = (version) => {
    const texts = [startOf(view, version), endOf(version), ...columns.map((column) => version.values[column] ?? "NULL")];
    const cells = texts.map((text) => html("td", {}, text));
    return html("tr", { class: "aside taken-back" }, cells, repairCell("taken back", version.run));
  };

  const rowsOf = (version) => [versionRow(version), ...version.earlier.map(overwriteRow), absenceRow(version)];
  const rows = [...key.versions.flatMap(rowsOf), ...key.takenBack.map(takenBackRow)];
  const head = ["from", "to", ...columns.map((column) => history.columns[column])];
  return oneTabStop(table(head, rows.filter(Boolean)));
}

function keyDetail(view, axis, key) {
  const cut = key.isCut ? `, of which the last ${number(key.versions.length)} are shown` : "";
  const own = link(address({ model: view.name, key: key.id }), "Link to this key");
  const colors = [
    ["versions-in-turn", "versions, dark and pale in turn"],
    ["removed", "gap: deleted, and back later"],
    ["nothing", key.isCut ? "absent or not shown" : "absent"],
  ];
  return [
    heading(html("h2", {}, key.label), soft(counted(key.count, "version") + cut), html("span", { class: "moves" }, own)),
    keyTrack(axis, key),
    axisLabels(axis),
    legend(colors),
    versionsTable(view, key),
  ];
}
