// One asset's own view.

function factsOf(asset) {
  const dated = (time, otherwise) => (time === null ? otherwise : when(time));
  const forecasts = [
    [`Risk in ${words.horizon}`, percent(asset.p_fail)],
    ...data.parts.map(([part, risks]) => [`Risk, ${part}`, percent(valueIn(risks, asset.place))]),
    [`Saving from ${words.work} now`, money(asset.expected_saving)],
    [
      `Life left, ${words.unit} (90% range)`,
      `${life(asset.life_mean)} (${life(asset.life_low)} to ${life(asset.life_high)})`,
    ],
    ["Probably due by", dated(asset.due, "not in sight")],
  ];
  const facts = [
    ["Plan", actionOf(asset)],
    ...(asset.down ? [] : forecasts),
    [`Last ${words.work}`, dated(asset.last_service, "none on record")],
    ["Last failure", dated(asset.last_failure, "none on record")],
    ["Installed", dated(asset.installed, "not known")],
    ...data.attributes.map(([name, values]) => [
      name,
      String(valueIn(values, asset.place) ?? "not known"),
    ]),
  ];
  return element(
    "dl",
    {},
    ...facts.map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    ),
  );
}

function logOf(asset) {
  const events = eventsOf(asset);
  if (!events.length) return [element("p", {}, "None on record.")];
  const row = (tag, ...texts) => element("tr", {}, ...texts.map((text) => element(tag, {}, text)));
  const rows = events.map(({ time, event, detail }) =>
    row(
      "td",
      when(time),
      [event === "service" ? words.work : event, detail].filter(Boolean).join(": "),
    ),
  );
  const cut = `These are ${whole(events.length)} of ${count(asset.events, "event")}. The latest failures and ${words.work}s are kept first.`;
  return [
    element(
      "table",
      { id: "events" },
      element("thead", {}, row("th", "When", "Event")),
      element("tbody", {}, ...rows),
    ),
    events.length < asset.events && element("p", { className: "note" }, cut),
  ];
}

/** Fill the `view`, which must be on show. Return what removes its charts. */
function showAsset(view, asset, goBack) {
  const { risk, wear, sensors, averagedOver } = chartsOf(asset);
  const drawn = sensors.filter(({ lines }) => lines.at(-1).y.some((value) => value !== null));
  const silent = sensors.filter((chart) => !drawn.includes(chart)).map(({ title }) => title);
  const figures = new Map(
    [risk, wear, ...drawn].filter(Boolean).map((chart) => [chart, element("figure")]),
  );
  const grid = (...charts) =>
    element("div", { className: "figures" }, ...charts.map((chart) => figures.get(chart)));
  const note = (...sentences) =>
    element("p", { className: "note" }, sentences.filter(Boolean).join(" "));

  const readings = [
    element("h3", {}, "Readings"),
    note(
      `The gauges as they read: the median of each ${traces.period} while the asset ran.`,
      averagedOver && `To keep this page small, each point is a mean over ${averagedOver}.`,
      "The model allows for any season and conditions, so it can call a reading high while the gauge falls.",
      silent.length && `No readings in this time: ${silent.join(", ")}.`,
    ),
    grid(...drawn),
  ];
  const heading = element("h2", { tabIndex: -1 }, asset.asset, " ", healthTag(asset));
  const parts = [
    element("a", { id: "back", href: "#plan", onclick: goBack }, "← Back"),
    heading,
    element("div", { className: "note" }, placeOf(asset)),
    asset.alert && element("p", { className: "alert" }, asset.alert),
    element(
      "p",
      { className: "lead" },
      asset.down ? "It has failed, and has sent no reading since." : asset.reason,
    ),
    factsOf(asset),
    element("h3", {}, "Risk over time"),
    note(
      "Today's model, given the readings and events up to each time.",
      wear &&
        "The damage index joins the sensors, less the season, the conditions and the asset's usual level.",
    ),
    grid(risk, wear),
    ...(sensors.length ? readings : []),
    element("h3", {}, "Events"),
    ...logOf(asset),
  ];
  view.replaceChildren(...parts.filter(Boolean));
  heading.focus({ preventScroll: true });
  const removers = [...figures].map(([chart, figure]) => drawChart(figure, chart));
  return () => removers.forEach((remove) => remove());
}
