// Numbers, times and commands, as the page writes them.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

// A list may be too long to spread into the arguments of `Math.max`.
const greatest = (values, floor = -Infinity) => values.reduce((a, b) => Math.max(a, b), floor);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Orders names as people do, with 2 before 10. */
const BY_LABEL = new Intl.Collator("en", { numeric: true });

const number = (value) => value.toLocaleString("en-US");
const counted = (count, one, many = one + "s") => `${number(count)} ${count === 1 ? one : many}`;

const when = (time) => time.replace("T00:00:00Z", "").replace("T", " ").replace("Z", "");
const toSecond = (time) => when(time.replace(/\.\d+/, ""));
const iso = (millis) => new Date(millis).toJSON()?.replace(".000Z", "Z") ?? "";
const day = (millis) => iso(millis).split("T")[0];

/** The milliseconds of a time in the data. One beyond the calendar is `@` and microseconds. */
const instant = (time) => (time.startsWith("@") ? time.slice(1) / 1000 : Date.parse(time));

/** The milliseconds of a date or timestamp in a cell, or NaN. Without an offset it is in UTC. */
function cellInstant(text) {
  const parts = /^(\d{4}-\d\d-\d\d)(?:[ T]([\d:.]+) ?(Z|[+-]\d\d:\d\d)?)?$/.exec(text ?? "");
  if (!parts) return NaN;
  const [, date, time = "00:00:00", offset = "Z"] = parts;
  return Date.parse(`${date}T${time}${offset}`);
}

function duration(millis) {
  const units = [[DAY, "day"], [HOUR, "hour"], [MINUTE, "minute"], [SECOND, "second"]];
  const [size, name] = units.find(([size]) => millis >= size) ?? [];
  return size ? counted(Math.round(millis / size), name) : "under a second";
}

/** A command that can be pasted into a shell. */
function command(...words) {
  const quoted = (word) => (/^[\w.:+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return html("code", {}, ["everwas", ...words].map(quoted).join(" "));
}

/** Where to find what a page of many models had no room for. A page of one has all the room there is. */
function moreRoom(model) {
  const isAlone = data.models.filter((each) => each.shown).length === 1;
  return !isAlone && [" ", command("report", model.name, "-o", "report.html"), " has more room."];
}
