// Which keys a batch or a run touched. The data does not say, so it is worked out from the versions and
// checked against the step's counts. A list that may be short or wrong comes with the reason.

/** A time before 1970-01-01, so that a diff from it gives the first export's keys. */
const BEFORE_ALL = "1969-12-31";

const isImported = (view) => view.runs.some((run) => run.operation === "import");
const opens = ({ kind }) => ["new", "back", "changed"].includes(kind);

/** The steps that brought rows, oldest first: the batches, and the runs that had none. */
function deliveriesOf({ batches, runs }) {
  const delivers = (run) => ["run", "restate"].includes(run.operation) && !run.undone && !run.batches;
  return [...batches, ...runs.filter(delivers)].sort((a, b) => a.at - b.at);
}

/** The table's very first delivery, if the page has it and nothing was there before. */
function firstDelivery(view) {
  const isWhole = view.batches.length ? !view.earlierBatches : !view.earlierRuns;
  return isWhole && !isImported(view) ? view.deliveries[0] : undefined;
}

/** Gives each delivery its events as `touched`, and each event its `delivery`, where there is one. */
function placeEvents(view) {
  const find = deliveryFinder(view);
  for (const delivery of view.deliveries) delivery.touched = [];
  for (const key of view.keys) {
    for (const event of key.events) {
      const { delivery, isSure } = find(event);
      Object.assign(event, { key, delivery, isSure });
      delivery?.touched.push(event);
    }
  }
}

function deliveryFinder(view) {
  const { deliveries, hasOwnTimes } = view;
  const first = firstDelivery(view);
  const byTime = new Map(deliveries.map((delivery) => [delivery.at, delivery]));
  const byDay = new Map();
  for (const delivery of deliveries) {
    const midnight = Math.floor(delivery.at / DAY) * DAY;
    byDay.set(midnight, byDay.has(midnight) ? undefined : delivery);
  }
  const sure = (delivery) => ({ delivery, isSure: true });

  return (event) => {
    if (first && deliveries.length === 1) return sure(first);
    if (opens(event) && view.batches.length && event.version.openedBy) {
      return sure(byTime.get(event.version.openedBy));
    }
    const at = instant(event.time);
    if (at === 0) return sure(view.isByColumn ? first : undefined);
    // With `time_data_type DATE` a delivery's time is cut to the day.
    if (!hasOwnTimes) return sure(byTime.get(at) ?? byDay.get(at));
    // A row's own time only suggests the delivery that came next.
    const next = deliveries.find((delivery) => delivery.at >= at);
    const mayBeOlder = next === deliveries[0] && !first && next?.at !== at;
    return { delivery: mayBeOlder ? undefined : next, isSure: false };
  };
}

/** The step's keys in `groups`, each with a class, a name and entries, and the `notes` that they need. */
function touchedBy(view, step) {
  const only = (...text) => ({ groups: [], notes: [text] });
  if (!view.history) return only("This model keeps no history, so the page has none of its keys.");
  if (step.undone) return only("This run was undone, so the history no longer has its changes.");
  if (step.operation === "forget") return only("This erased a key, so the page has nothing of it.");
  if (step.operation === "import") return only("This adopted a whole history. Its keys are in the timelines.");
  if (step.repair) return repairedBy(view, step);

  const deliveries = step.batches ? batchesOf(view, step) : [step];
  const events = deliveries.flatMap((delivery) => delivery.touched ?? []);
  const doubts = doubtsAbout(view, step, events);
  const notes = doubts.length ? [[doubts.join(" "), " ", diffOf(view, step), sampleRoom(view)]] : [];
  return { groups: groupsOf(view, events), notes };
}

function batchesOf(view, run) {
  const [from, to] = [instant(run.first_batch), instant(run.last_batch)];
  return view.batches.filter((batch) => from <= batch.at && batch.at <= to);
}

function groupsOf(view, events) {
  const details = ({ kind, version }) => {
    if (kind === "back") return ["back"];
    return kind === "changed" ? version.changed.map((column) => view.history.columns[column]) : [];
  };
  const group = (color, name, ...kinds) => {
    // A run of several batches may touch a key several times.
    const byKey = new Map();
    for (const event of events.filter(({ kind }) => kinds.includes(kind))) {
      byKey.set(event.key, new Set([...(byKey.get(event.key) ?? []), ...details(event)]));
    }
    const entries = [...byKey].map(([key, said]) => ({ key, detail: [...said].join(", ") }));
    return { color, name, entries };
  };
  return [
    group("added", "new", "new", "back"),
    group("changed", "changed", "changed"),
    group("removed", "deleted", "deleted"),
    group("updated", "updated", "updated"),
  ];
}

/** Why the events may not be just what the step did. With no reason, they are. */
function doubtsAbout(view, step, events) {
  const found = (...kinds) => events.filter(({ kind }) => kinds.includes(kind)).length;
  const { opened, closed, deleted, updated } = step.counts;
  const addsUp =
    found("new", "back", "changed") === opened &&
    found("changed") === closed &&
    found("deleted") === deleted &&
    found("updated") === updated;
  const isSure = events.every((event) => event.isSure);
  const repair = laterRepair(view, step);
  if (addsUp && isSure && !repair) return [];

  const isShort = (holds) => !addsUp && holds;
  const lacksStart = (event) => !event.delivery && opens(event) && !event.version.hasStart;
  const lacksBatches = step.batches > 0 && view.earlierBatches > 0 && batchesOf(view, step).length < step.batches;
  const doubts = [
    isShort(view.history.sampled) && "Only the keys of the page's sample are listed.",
    isShort(view.keys.some((key) => key.isCut)) && "The page has only the newest versions of some keys.",
    isShort(lacksBatches) && "The page lacks the older batches of this run.",
    isShort(found("updated") < updated) && "The page has only the last few overwrites of a version.",
    repair && `This shows the history as it is now, and ${runName(view, repair.run)} has changed it since.`,
    (!isSure || isShort(view.hasOwnTimes && !view.history.sampled)) &&
      "This model dates a change by the row's own time. Where the page cannot tell when a change arrived, " +
        "it lists it under the first batch or run from that time on, which may be the wrong one.",
    isShort(view.hasOwnTimes && view.keys.some((key) => key.events.some(lacksStart))) &&
      "New keys with an unknown start are in no list.",
  ].filter(Boolean);
  return doubts.length ? doubts : ["These are the keys that the versions show, and they differ from the counts."];
}

/** A repair that came after a run and reached back to its times. A batch's own counts follow repairs. */
function laterRepair(view, step) {
  if (!step.run) return undefined;
  const end = instant(step.last_batch ?? step.time);
  const reaches = ({ from }) => !from || instant(from) <= end;
  return view.stored.repairs.find((repair) => repair.run > step.run && repair.changed && reaches(repair));
}

function diffOf(view, step) {
  const start = step.first_batch ?? step.time;
  const before = view.deliveries.findLast((delivery) => delivery.at < instant(start));
  // If the delivery before is not in the page, the moment before has to do.
  const from = before?.time ?? (firstDelivery(view) ? BEFORE_ALL : iso(instant(start) - 1));
  return diffBetween(view, from, step.last_batch ?? step.time);
}

function diffBetween(view, from, to) {
  const times = [from, to].map((time) => time.replace("T00:00:00Z", ""));
  return [command("diff", view.name, ...times), " gives all keys that differ between those times."];
}

const sampleRoom = (view) => view.history.sampled && moreRoom(view);

/** A repair rewrites the past, so its keys are those with versions that it put in, ended or took back. */
function repairedBy(view, step) {
  if (!step.repair.changed) return { groups: [], notes: [["This changed nothing in the history."]] };
  const group = (color, name, holds) => ({ color, name, entries: view.keys.filter(holds).map((key) => ({ key })) });
  const groups = [
    group("changed", "put in or ended", (key) => key.versions.some(({ repair }) => repair === step.run)),
    group("removed", "taken back", (key) => key.takenBack.some(({ run }) => run === step.run)),
  ];
  const from = step.repair.from ? iso(instant(step.repair.from) - SECOND) : BEFORE_ALL;
  const to = iso(Math.ceil(greatest([step.at, ...view.deliveries.map(({ at }) => at)]) / SECOND) * SECOND);
  const said = [
    `This changed the past. Listed are the keys${view.history.sampled ? " of the page's sample" : ""} `,
    "whose versions still show that, but none that it took out altogether or only overwrote. ",
    "For the history as it is now, ",
    diffBetween(view, from, to),
    sampleRoom(view),
  ];
  return { groups, notes: [said] };
}
