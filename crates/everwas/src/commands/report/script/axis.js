// Spans of time, drawn on an axis.

/** The percent of a track that lies before the first time, and after the last, for spans with no such end. */
const OVERHANG = 6;

/** An axis over some instants. Its labels are the first and the last of them, so they are in the data. */
function axisOver(times) {
  const first = least(times);
  const last = greatest(times);
  const at = (time) => {
    if (!Number.isFinite(time)) return time < 0 ? 0 : 100;
    if (first === last) return 50 + 50 * Math.sign(time - first);
    return clamp(OVERHANG + ((100 - 2 * OVERHANG) * (time - first)) / (last - first), 0, 100);
  };
  const ticks = times.length === 0 ? [] : [...new Set([first, last])];
  return { at, ticks };
}

function axisLabels({ at, ticks }) {
  const isOneDay = ticks.length === 2 && day(ticks[0]) === day(ticks[1]);
  const label = (time) => soft(isOneDay ? toSecond(iso(time)) : day(time));
  const margins = ticks.length ? `margin-left:${at(ticks[0])}%;margin-right:${OVERHANG}%` : "";
  return html("div", { class: "ticks", style: margins }, ticks.map(label));
}

/** Each span has a `from`, a `to`, and a class for its `look`. Later ones are drawn over earlier ones. */
function track({ at }, spans) {
  const bar = ({ from, to, look }) =>
    html("i", { ...classes(look), style: `left:${at(from)}%;width:${at(to) - at(from)}%` });
  return html("span", { class: "track" }, spans.map(bar));
}
