// Draws a chart with uPlot, from a description like those of fleet_charts.py.

const COLOURS = {
  blue: "#0072b2",
  red: "#d55e00",
  green: "#009e73",
  grey: "#8b929e",
  black: "#1f2937",
};
const EVENT_COLOURS = { failure: "red", service: "green" };
const CHART_HEIGHT = 190;
const FONT = "12px system-ui, sans-serif";
const LOGARITHMIC = 3;

const shareTick = (share) => `${significant(100 * share)}%`;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5].flatMap((power) =>
  [1, 2, 5].map((step) => step * 10 ** power),
);

/** For each kind of scale: how to say a value and a tick, and uPlot's options. */
const SCALES = {
  number: { say: significant, tick: numberFormat({ maximumSignificantDigits: 7 }) },
  count: { say: whole, tick: whole, axis: { incrs: WHOLE_STEPS } },
  money: { say: money, tick: (value) => money(value, compact) },
  share: { say: shareTick, tick: shareTick },
  risk: {
    say: percent,
    tick: shareTick,
    scale: { distr: LOGARITHMIC, range: (_, low, high) => decades(low ?? 0.01, high ?? 0.01) },
    axis: { splits: (_, __, low, high) => powersOfTen(low, high), filter: (_, ticks) => ticks },
  },
  time: words.calendar
    ? { say: when, scale: { time: true }, axis: { values: dateTicks, space: 70 } }
    : { say: when, tick: when },
};

/** Whole powers of ten, and at least two, so that a small wobble does not look like a change. */
function decades(low, high) {
  const top = Math.min(Math.ceil(Math.log10(high)), 0);
  return [10 ** Math.min(Math.floor(Math.log10(low)), top - 2), 10 ** top];
}

function powersOfTen(low, high) {
  const [first, last] = [low, high].map((end) => Math.round(Math.log10(end)));
  return Array.from({ length: last - first + 1 }, (_, step) => Number(`1e${first + step}`));
}

function dateTicks(_, ticks, __, ___, step) {
  const days = step / 86400;
  const parts =
    days >= 365
      ? { year: "numeric" }
      : days >= 28
        ? { month: "short", year: "numeric" }
        : days >= 1
          ? { day: "numeric", month: "short" }
          : { weekday: "short", hour: "2-digit", minute: "2-digit" };
  const format = new Intl.DateTimeFormat("en-GB", { ...parts, timeZone: "UTC" });
  return ticks.map((time) => format.format(1000 * time));
}

function axisOptions(scale, options) {
  const values = (_, ticks) => ticks.map(scale.tick);
  const look = {
    font: FONT,
    stroke: "#4b5563",
    grid: { stroke: "#eef0f3", width: 1 },
    ticks: { show: false },
  };
  return { ...look, values, ...scale.axis, ...options };
}

function seriesOptions({ colour, style, y }) {
  const stroke = COLOURS[colour];
  if (style === "dots" || style === "marks") {
    const points = { show: true, size: style === "dots" ? 3 : 8, width: 0, fill: stroke };
    return { stroke, paths: () => null, points };
  }
  // A line cannot show a value that has a gap on each side.
  const alone = y.flatMap((value, i) =>
    value !== null && y[i - 1] == null && y[i + 1] == null ? [i] : [],
  );
  const points = {
    show: false,
    filter: () => (alone.length ? alone : null),
    size: 4,
    width: 0,
    fill: stroke,
  };
  return {
    stroke,
    width: style === "faint" ? 1 : 1.75,
    dash: style === "dashed" ? [5, 4] : [],
    points,
  };
}

function drawEvents(plot, events) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  ctx.save();
  ctx.font = FONT.replace(/\d+/, (size) => size * pixel);
  ctx.textBaseline = "top";
  events.forEach(({ time, event, detail }, index) => {
    const x = plot.valToPos(time, "x", true);
    ctx.fillStyle = COLOURS[EVENT_COLOURS[event]];
    ctx.fillRect(x - pixel, bbox.top, 2 * pixel, bbox.height);
    // The part's name goes on the side with more room, and neighbours take turns at three heights.
    const side = x < bbox.left + bbox.width / 2 ? 1 : -1;
    ctx.textAlign = side > 0 ? "left" : "right";
    ctx.fillText(detail ?? "", x + 4 * side * pixel, bbox.top + 13 * (index % 3) * pixel);
  });
  ctx.restore();
}

/** What each line reads at the `index`, under the pointer. */
function readingAt(chart, index) {
  const [x, y] = [SCALES[chart.xScale], SCALES[chart.yScale]];
  const said = chart.lines.flatMap((line) => {
    const value = line.y?.[index] == null ? "" : y.say(line.y[index]);
    const range = line.band ? `(${line.band.map((end) => y.say(end[index])).join(" to ")})` : "";
    return value || range ? [`${line.label}: ${value} ${range}`] : [];
  });
  return [x.say(chart.x[index]), ...said].join("\n");
}

function keyOf(chart, events) {
  const entries = chart.lines.map((line) => [
    line.label,
    COLOURS[line.colour] + (line.y ? "" : "40"),
  ]);
  for (const event of new Set(events.map(({ event }) => event))) {
    entries.push([event === "service" ? words.work : event, COLOURS[EVENT_COLOURS[event]]]);
  }
  const entry = ([label, colour]) =>
    element("span", {}, element("i", { style: `background: ${colour}` }), label);
  return element("div", { className: "key" }, ...entries.map(entry));
}

/**
 * Add a chart to `holder`, which must be on the page, and return what removes its listeners.
 * Beyond fleet_charts.py's fields, it may have a `span` of x, a least `yMax`, and `events` to mark.
 */
function drawChart(holder, chart) {
  const [x, y] = [SCALES[chart.xScale], SCALES[chart.yScale]];
  const span = chart.span ?? [chart.x[0], chart.x.at(-1)];
  const events = (chart.events ?? []).filter(
    ({ time, event }) => event in EVENT_COLOURS && time >= span[0],
  );
  const columns = [chart.x];
  const series = [{}];
  const bands = [];
  for (const line of chart.lines) {
    if (line.band) {
      bands.push({
        series: [columns.length + 1, columns.length],
        fill: `${COLOURS[line.colour]}26`,
      });
      columns.push(...line.band);
      series.push(...line.band.map(() => ({ stroke: "transparent", points: { show: false } })));
    }
    if (line.y) {
      columns.push(line.y);
      series.push(seriesOptions(line));
    }
  }
  const reading = element("div", { className: "reading" });
  const showReading = ({ cursor }) =>
    (reading.textContent = cursor.idx == null ? "" : readingAt(chart, cursor.idx));
  const widest = (_, labels) =>
    16 + 7.5 * Math.max(4, ...(labels ?? []).map((label) => label.length));
  const reaching = (_, low, high) =>
    uPlot.rangeNum(low, Math.max(high, chart.yMax ?? high), 0.1, true);
  const frame = element("div", { role: "img", ariaLabel: chart.title });
  holder.append(
    element("p", { className: "chart-title" }, chart.title),
    keyOf(chart, events),
    frame,
  );

  const options = {
    width: frame.clientWidth,
    height: CHART_HEIGHT,
    padding: [8, 24, 0, 0],
    tzDate: (time) => uPlot.tzDate(new Date(1000 * time), "Etc/UTC"),
    scales: {
      x: { time: false, range: span[0] < span[1] ? span : [span[0] - 1, span[0] + 1], ...x.scale },
      y: { range: reaching, ...y.scale },
    },
    axes: [
      axisOptions(x, {
        size: 26,
        label: chart.xLabel || undefined,
        labelFont: FONT,
        labelSize: 18,
      }),
      axisOptions(y, { size: widest }),
    ],
    series,
    bands,
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    hooks: { drawAxes: [(plot) => drawEvents(plot, events)], setCursor: [showReading] },
  };
  const plot = new uPlot(options, columns, frame);
  plot.over.append(reading);

  const watcher = new ResizeObserver(() => {
    const width = frame.clientWidth;
    if (width && width !== plot.width) plot.setSize({ width, height: CHART_HEIGHT });
  });
  watcher.observe(frame);
  return () => {
    watcher.disconnect();
    plot.destroy();
  };
}
