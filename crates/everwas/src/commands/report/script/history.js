// A model's data in the shape that the page works with: its steps, its keys, and what happened to each key.

const COUNTS = ["opened", "closed", "deleted", "updated", "added", "removed"];

/** The data leaves out counts that are 0. */
const allCounts = (counts) => Object.fromEntries(COUNTS.map((name) => [name, counts?.[name] ?? 0]));

/** A step is a batch or an entry of the log. Its `place` is its part of an address. */
function readTable(model) {
  const stored = model.table;
  const batch = (entry) => ({
    ...entry,
    title: `Batch ${when(entry.time)}`,
    place: { batch: entry.time.replace("T00:00:00Z", "") },
    at: instant(entry.time),
    counts: allCounts(entry.counts),
  });
  const run = (entry) => ({
    ...entry,
    title: `Run ${entry.run}` + (entry.operation === "run" ? "" : ` (${entry.operation})`),
    place: { run: String(entry.run) },
    time: entry.execution_time,
    at: instant(entry.execution_time),
    counts: allCounts(entry),
    repair: stored.repairs.find((repair) => repair.run === entry.run),
  });
  const view = {
    name: model.name,
    stored,
    history: stored.history,
    batches: (stored.batches ?? []).map(batch),
    runs: stored.runs.map(run),
    earlierBatches: stored.earlier_batches ?? 0,
    earlierRuns: stored.earlier_runs ?? 0,
  };
  if (view.history) {
    view.isByColumn = model.kind === "SCD_TYPE_2_BY_COLUMN";
    view.isByQuery = model.kind === "SCD_TYPE_2_BY_QUERY";
    view.hasOwnTimes = !view.isByColumn || Boolean(view.history.updated_at);
    view.deliveries = deliveriesOf(view);
    view.keys = readKeys(view);
    placeEvents(view);
  }
  return view;
}

/** The keys, those to which most has happened first. */
function readKeys({ history }) {
  const ingest = history.columns.indexOf(history.ingest);
  const readVersion = ([from, to, values, changed, earlier, repair]) => ({
    from,
    to,
    values,
    changed,
    earlier: earlier ?? [],
    repair,
    // 1970-01-01 stands for a start that is not known.
    hasStart: instant(from) !== 0,
    openedBy: cellInstant(values[ingest]),
  });
  const uses = new Map();
  const readKey = (entry) => {
    // Long keys are cut, so two may look the same.
    const id = keyId(entry.key);
    uses.set(id, (uses.get(id) ?? 0) + 1);
    const versions = entry.versions.map(readVersion);
    const isCut = entry.count > versions.length;
    return {
      id: uses.get(id) > 1 ? `${id},${uses.get(id)}` : id,
      label: entry.key.map((part) => (part === "" ? "''" : (part ?? "NULL"))).join(" · "),
      count: entry.count,
      versions,
      isCut,
      isDeleted: Boolean(versions.at(-1).to),
      gaps: gapsOf(versions),
      events: eventsOf(versions, isCut),
      takenBack: (entry.taken_back ?? []).map(([run, ...version]) => ({ ...readVersion(version), run })),
    };
  };
  const activity = (key) => key.count + (key.isDeleted ? 0.5 : 0);
  return history.keys.map(readKey).sort((a, b) => activity(b) - activity(a));
}

/** The times between a deletion and the key's return. */
function gapsOf(versions) {
  return versions.slice(1).flatMap(({ from: to }, index) => {
    const from = versions[index].to;
    return from && from !== to ? [{ from, to, length: instant(to) - instant(from) }] : [];
  });
}

/** Each event has a `kind` (new, back, changed, updated or deleted), a `time` and its `version`. */
function eventsOf(versions, isCut) {
  const events = [];
  versions.forEach((version, index) => {
    const add = (kind, time) => events.push({ kind, time, version });
    const before = versions[index - 1];
    if (before) add(before.to === version.from ? "changed" : "back", version.from);
    // Without the version before it, there is no telling how this one came.
    else if (!isCut) add("new", version.from);
    for (const [time] of version.earlier) add("updated", time);
    if (version.to && version.to !== versions[index + 1]?.from) add("deleted", version.to);
  });
  return events;
}

/** A version's start in words. Only by column does 1970-01-01 always stand for the first export. */
function startOf(view, version) {
  if (version.hasStart) return when(version.from);
  if (view.isByQuery) return "from the start";
  const first = firstDelivery(view);
  if (first && first.at === version.openedBy) return "in the first export";
  const isOfLaterBatch = view.batches.some((batch) => batch.at === version.openedBy);
  if (view.isByColumn && !isOfLaterBatch && !isImported(view)) return "in the first export";
  if (version.openedBy) return `unknown, first seen ${when(iso(version.openedBy))}`;
  return first && view.deliveries.length === 1 ? "in the first export" : "start unknown";
}

/** Such as "run 3" or "undo 4". An entry that the page has no room for is called a run. */
function runName(view, number) {
  const operation = view.runs.find((run) => run.run === number)?.operation ?? "run";
  return `${operation} ${number}`;
}
