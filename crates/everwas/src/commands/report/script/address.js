// The URL's fragment, which says all that is chosen: `#shop.menu?batch=2024-03-02&key=1`.
// So a link, a reload and the back button all take the same way.

/** A place has a `model`, and may have any of these. */
const PLACE_PARTS = ["batch", "run", "search", "only", "key"];

function address(place) {
  // Colons and commas are safe here, and times and keys read better with them.
  const encode = (text) => encodeURIComponent(text).replaceAll("%3A", ":").replaceAll("%2C", ",");
  // An empty text is a key like any other.
  const isGiven = (name) => place[name] || (name === "key" && place.key === "");
  const parts = PLACE_PARTS.filter(isGiven).map((name) => `${name}=${encode(place[name])}`);
  return "#" + encode(place.model) + (parts.length ? "?" + parts.join("&") : "");
}

function currentPlace() {
  // Unlike `decodeURIComponent`, this does not throw on a link that was cut short.
  const parts = new URLSearchParams("model=" + location.hash.slice(1).replace("?", "&"));
  return Object.fromEntries(parts);
}

/** Changes the address with no new entry for the back button, as each letter of a search would make. */
function replacePlace(place) {
  try {
    window.history.replaceState(null, "", address(place));
  } catch {
    // Safari refuses many changes in a short time. The page is right without this one.
  }
}

/** A key in an address: its parts with commas between them, and `\N` for NULL as on the command line. */
function keyId(parts) {
  const escaped = (part) => (part === null ? "\\N" : part.replace(/[\\,]/g, "\\$&"));
  return parts.map(escaped).join(",");
}
