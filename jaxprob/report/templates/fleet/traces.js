// Unpacks what fleet_traces.py packed, and describes an asset's charts.

const traces = embedded("traces");
const BYTES_OF_RANGE = 8;
// Under this, the damage index is noise, which its chart should not magnify.
const LEAST_TOP_OF_WEAR = 6;

/** The bytes from `start` to `stop` of a base64 text, without decoding the rest. */
function bytesOf(text, start, stop) {
  const decoded = atob(text.slice(4 * Math.floor(start / 3), 4 * Math.ceil(stop / 3)));
  return new DataView(Uint8Array.from(decoded, (letter) => letter.charCodeAt(0)).buffer, start % 3);
}

/** One line of the asset in a `slot`, with null for a gap. */
function unpack(packed, slot, line) {
  const index = slot * packed.lines + line;
  const length = packed.times.length * packed.bytes;
  const codes = bytesOf(packed.codes, index * length, (index + 1) * length);
  const range = bytesOf(packed.ranges, index * BYTES_OF_RANGE, (index + 1) * BYTES_OF_RANGE);
  const [low, high] = [range.getFloat32(0, true), range.getFloat32(4, true)];
  return packed.times.map((_, i) => {
    const code = packed.bytes === 1 ? codes.getUint8(i) : codes.getUint16(2 * i, true);
    return code ? low + ((high - low) * (code - 1)) / (256 ** packed.bytes - 2) : null;
  });
}

/** The latest first. */
function eventsOf(asset) {
  return data.log[asset.place].map(([time, kind]) => ({
    time,
    event: data.kinds[kind][0],
    detail: data.kinds[kind][1],
  }));
}

/** The asset's `risk` chart, its `wear` chart if it has one, and a chart for each of its `sensors`. */
function chartsOf(asset) {
  const rank = traces.slots[asset.place];
  const [tier, slot] =
    rank < traces.inFull ? [traces.tiers[0], rank] : [traces.tiers[1], rank - traces.inFull];
  const { risk, wear, sensors } = tier;
  const starts = Object.values(traces.tiers[0]).map(({ times }) => times[0]);
  const span = [Math.min(...starts), risk.times.at(-1)];
  const shared = { span, events: eventsOf(asset), xScale: "time", yScale: "number" };

  const risks = unpack(risk, slot, 0).map((log) => (log === null ? null : Math.exp(log)));
  const part = valueIn(data.wearing, asset.place);
  const sensorChart = ({ name, unit, summed }, line) => {
    const usual = unpack(traces.fleet, 0, line);
    const atSameTimes = sensors.times.map((time) => usual[traces.fleet.times.indexOf(time)]);
    return {
      ...shared,
      title: name + (unit ? ` (${unit})` : "") + (summed ? `, total in each ${traces.period}` : ""),
      x: sensors.times,
      lines: [
        { label: "fleet median", y: atSameTimes, colour: "grey", style: "faint" },
        { label: "this asset", y: unpack(sensors, slot, line), colour: "blue" },
      ],
    };
  };
  return {
    risk: {
      ...shared,
      title: `Risk in ${words.horizon}`,
      x: risk.times,
      yScale: "risk",
      lines: [{ label: "risk", y: risks, colour: "blue" }],
    },
    wear: wear && {
      ...shared,
      title: part ? `Damage index of the ${part}` : "Damage index",
      x: wear.times,
      events: shared.events.filter(({ detail }) => !part || !detail || detail === part),
      yMax: LEAST_TOP_OF_WEAR,
      lines: [
        { label: "readings", y: unpack(wear, slot, 0), colour: "grey", style: "dots" },
        { label: "estimated wear", y: unpack(wear, slot, 1), colour: "blue" },
      ],
    },
    sensors: traces.sensors.map(sensorChart),
    averagedOver: sensors.step > 1 && sensors.span,
  };
}
