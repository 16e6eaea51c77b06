// The table of all assets: search, filters and sorting. Only the rows in view are built.

const ROWS_AT_FIRST = 15;
const MORE_ROWS = 100;
const MOST_ROWS_PRINTED = 2000;
const HEALTH_ORDER = ["down", "failing", "worn", "unknown", "healthy"];
const ACTION_ORDER = ["service", "inspect", "wait"];

const alphabetical = new Intl.Collator("en", { numeric: true }).compare;
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
// The forecasts of an asset that is down are for after its repair, and would mislead here.
const forecast = (column) => (asset) => (asset.down ? null : asset[column]);

/** Each has a `value` to sort by, null for none. The first click sorts it `falling` or rising. */
const COLUMNS = [
  {
    label: "Asset",
    className: "name",
    value: (asset) => asset.asset,
    cell: (_, asset) =>
      element("a", { href: addressOf(asset) }, element("strong", {}, asset.asset)),
  },
  { label: "Station", className: "name", value: (asset) => asset.station },
  { label: "Model", className: "name wide", value: (asset) => asset.model },
  {
    label: "Health",
    value: (asset) => HEALTH_ORDER.indexOf(healthOf(asset)),
    cell: (_, asset) =>
      element(
        "span",
        {},
        healthTag(asset),
        asset.alert && " ",
        asset.alert && element("span", { className: "tag bad" }, "alert"),
      ),
  },
  {
    label: "Plan",
    className: "wide",
    value: (asset) => ACTION_ORDER.indexOf(asset.action),
    cell: (_, asset) => actionOf(asset),
  },
  {
    label: `Risk in ${words.horizon}`,
    className: "number risk",
    value: forecast("p_fail"),
    cell: percent,
    falling: true,
  },
  {
    label: "Saving now",
    className: "number wide",
    value: forecast("expected_saving"),
    cell: (saving) => money(saving),
    falling: true,
  },
  {
    label: `Life left, ${words.unit}`,
    className: "number wide",
    value: forecast("life_mean"),
    cell: (length) => life(length),
  },
  { label: "Due by", className: "number wide", value: forecast("due"), cell: when },
  {
    label: `Last ${words.work}`,
    className: "number wide",
    value: (asset) => asset.last_service,
    cell: when,
    falling: true,
  },
  {
    label: "Last failure",
    className: "number wide",
    value: (asset) => asset.last_failure,
    cell: when,
    falling: true,
  },
].filter(({ value }) => assets.some((asset) => value(asset) !== null && value(asset) !== ""));

const GROUPS = [
  ["All", () => true],
  ["Listed for work", (asset) => asset.action !== "wait"],
  ["With an alert", (asset) => asset.alert],
  ["Worn or failing", (asset) => ["worn", "failing"].includes(healthOf(asset))],
  ["Down", (asset) => asset.down],
].filter(([name, holds]) => name === "All" || assets.some(holds));

function sortedBy(column, falling) {
  const order = (a, b) => (typeof a === "string" ? alphabetical(a, b) : a - b) * (falling ? -1 : 1);
  return assets
    .map((asset) => [column.value(asset), asset])
    .sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : order(a, b)))
    .map(([, asset]) => asset);
}

function searchText(asset) {
  const fields = [
    asset.asset,
    asset.station,
    asset.model,
    healthOf(asset),
    asset.component,
    asset.reason,
    asset.alert,
  ];
  return (asset.text ??= plain(fields.join(" ")));
}

/** An asset's whole name ranks first, then a part of its name, then a word in its other fields. */
function matching(rows, query) {
  const wanted = plain(query).trim();
  if (!wanted) return rows;
  const terms = wanted.split(/\s+/);
  const ranks = [[], [], []];
  for (const asset of rows.filter((row) => terms.every((term) => searchText(row).includes(term)))) {
    const name = plain(asset.asset);
    ranks[name === wanted ? 0 : name.includes(wanted) ? 1 : 2].push(asset);
  }
  return ranks.flat();
}

function tableRow(asset, headings) {
  const cells = COLUMNS.map(({ value, cell = String }, index) =>
    element(
      "td",
      { className: headings[index].className },
      value(asset) !== null && cell(value(asset), asset),
    ),
  );
  return element("tr", { onclick: () => (location.hash = addressOf(asset)) }, ...cells);
}

/** Fill the table and its controls. Return a function that lays it out for print, or for the screen. */
function startTable() {
  const [table, search, station, show, sort, found, more] = [
    "all",
    "search",
    "station",
    "show",
    "sort",
    "found",
    "more",
  ].map((id) => document.getElementById(id));
  const stations = [...new Set(assets.map((asset) => asset.station))]
    .filter(Boolean)
    .sort(alphabetical);
  let sorted = assets;
  let limit = ROWS_AT_FIRST;
  let printing = false;

  function fill() {
    const [group, inGroup] = GROUPS[show.selectedIndex];
    const chosen = stations[station.selectedIndex - 1];
    const rows = matching(
      sorted.filter((asset) => inGroup(asset) && (!chosen || asset.station === chosen)),
      search.value,
    );
    const shown = rows.slice(0, printing ? MOST_ROWS_PRINTED : limit);
    table.tBodies[0].replaceChildren(...shown.map((asset) => tableRow(asset, headings)));
    more.hidden = shown.length === rows.length;

    const filters = [
      chosen && `station ${chosen}`,
      show.selectedIndex && group.toLowerCase(),
      search.value.trim() && `“${search.value.trim()}”`,
    ].filter(Boolean);
    found.textContent = [
      filters.length
        ? `${whole(rows.length)} of ${count(assets.length, "asset")}: ${filters.join(", ")}.`
        : `${count(assets.length, "asset")}.`,
      more.hidden ? "" : ` The first ${whole(shown.length)} are shown.`,
      rows.length ? "" : " Assets that have left the fleet are not in the plan.",
    ].join("");
  }

  function refill() {
    limit = ROWS_AT_FIRST;
    fill();
  }

  /** By the column at `index`, or in the plan's order for -1. */
  function sortBy(index, falling = COLUMNS[index]?.falling) {
    sorted = index < 0 ? assets : sortedBy(COLUMNS[index], falling);
    sort.selectedIndex = index + 1;
    headings.forEach((heading, i) => {
      heading.classList.toggle("sorted", i === index);
      heading.ariaSort = i !== index ? null : falling ? "descending" : "ascending";
    });
    refill();
  }

  const headings = COLUMNS.map(({ label, className = "" }, index) => {
    const reversed = () => ({ ascending: true, descending: false })[headings[index].ariaSort];
    return element(
      "th",
      { className },
      element("button", { onclick: () => sortBy(index, reversed()) }, label),
    );
  });
  table.tHead.append(element("tr", {}, ...headings));
  for (const name of ["All", ...stations]) station.add(new Option(name));
  for (const [name] of GROUPS) show.add(new Option(name));
  for (const name of ["The plan", ...COLUMNS.map(({ label }) => label)]) sort.add(new Option(name));
  station.parentElement.hidden = stations.length < 2;

  search.oninput = station.onchange = show.onchange = refill;
  search.onkeydown = ({ key }) => {
    if (key === "Enter") table.tBodies[0].rows[0]?.click();
  };
  sort.onchange = () => sortBy(sort.selectedIndex - 1);
  more.onclick = () => {
    limit += MORE_ROWS;
    fill();
  };
  fill();
  return (forPrint) => {
    printing = forPrint;
    fill();
  };
}
