// The page's data, and how it says numbers. fleet_words.py keeps in step.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);
const data = embedded("data");
const words = data.words;

/** An asset's value in a column that fleet_assets.py packed. */
const valueIn = ({ values, codes }, place) => values[codes ? codes[place] : place];

/** A row for each asset, in the plan's order. */
const assets = data.log.map((_, place) => {
  const row = { place };
  for (const column in data.assets) row[column] = valueIn(data.assets[column], place);
  return row;
});

/** An element. Strings among the children become text, and never markup. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const numberFormat = (options) => new Intl.NumberFormat("en", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const tenths = numberFormat({ maximumFractionDigits: 1 });
const hundredths = numberFormat({ maximumFractionDigits: 2, useGrouping: false });
const significant = numberFormat({
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 4 });

const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const amount = (value) =>
  (Math.abs(value) >= 20 ? whole : Math.abs(value) >= 1 ? tenths : hundredths)(value);
const life = words.wholeLives ? whole : amount;

function money(value, say = amount) {
  const digits = say(Math.abs(value));
  const sign = value < 0 && digits !== "0" ? "\u2212" : "";
  if (/[\p{L}.]$/u.test(words.currency)) return `${sign}${digits}\u00a0${words.currency}`;
  return sign + words.currency + digits;
}

function percent(share) {
  if (share < 0.0005) return "<0.1%";
  if (share >= 0.995) return ">99%";
  return `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
}

/** Times are seconds on the fleet's wall clock, so they are shown as UTC wherever the reader is. */
function when(time) {
  if (!words.calendar) return hundredths(time);
  return new Date(1000 * time)
    .toISOString()
    .slice(0, words.hourly ? 16 : 10)
    .replace("T", " ");
}

const addressOf = (asset) => `#asset=${encodeURIComponent(asset.asset)}`;
const placeOf = (asset) => [asset.station, asset.model].filter(Boolean).join(", ");
const healthOf = (asset) => (asset.down ? "down" : asset.health);
const healthTag = (asset) =>
  element("span", { className: `tag ${healthOf(asset)}` }, healthOf(asset));

function actionOf(asset) {
  if (asset.down) return "repair";
  if (asset.action !== "service") return asset.action;
  return [words.verb, asset.component].filter(Boolean).join(" ");
}
