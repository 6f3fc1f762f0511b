// The charts that have no state of their own.
/* global PARTS, REST, LEFT, BOTTOM, section, sum, largest, smallest, count, rankRange, duration, volume, size, percent,
   ticks, legend, colourOf, chart */
/* exported overTime, timeByRank, lateRanks, matrix, bandwidth */

const partsLegend = (ranks) => legend(PARTS.filter((_, part) => ranks.some((rank) => rank.parts[part] > 0)));

function overTime({ overTime: { strips, phases }, ranks }) {
  if (!strips.length || !phases.length) return "";
  const [from, to] = [phases[0][0], phases.at(-1)[1]];
  const pitch = Math.max(6, Math.min(40, Math.floor(260 / strips.length)));
  const top = phases.length > 1 ? 20 : 0;
  const figure = chart("The run over time", top + strips.length * pitch + BOTTOM, ({ context, width, height, box, text, ink }) => {
    const x = (seconds) => Math.round(LEFT + ((seconds - from) / (to - from)) * (width - LEFT));
    for (const tick of ticks(from, to, Math.max(2, width / 130))) if (x(tick) < width - 24) text(duration(tick), x(tick), height - 12);
    const rows = strips.map(({ rank, among, bins }, row) => {
      const [y, length] = [top + row * pitch, pitch - (pitch > 12 ? 3 : 1)];
      if (row % Math.ceil(14 / pitch) === 0) text(`rank ${among[0]}`, LEFT - 6, Math.max(6, y + length / 2), "right");
      return bins.map((bin, index) => {
        const [start, end] = [index, index + 1].map((edge) => from + (edge * (to - from)) / bins.length);
        const shares = [Math.max(0, 255 - sum(bin)), ...bin].map((share) => share / 255);
        shares.forEach((share, part) => box(PARTS[part][1], x(start), y + length * sum(shares.slice(0, part)), x(end) - x(start), length * share));
        const parts = () => shares.flatMap((share, part) => (share > 0 ? [`${PARTS[part][0]}: ${percent(share)}`] : []));
        const who = `rank ${rank}${among[0] === among[1] ? "" : `, the latest of ${rankRange(...among)}`}`;
        return { bounds: [x(start), y, x(end) - x(start), length], words: () => [`${who}, ${duration(start)} to ${duration(end)}`, ...parts()].join("\n") };
      });
    });
    const marks = phases.filter(() => top).map(([start, end, words], index) => {
      if (index) box(ink, x(start), 0, 1, height - BOTTOM);
      const fitting = [words, `phase ${index + 1}`, index + 1].find((label) => context.measureText(label).width < x(end) - x(start) - 8);
      text(fitting ?? "", x(start) + 4, 9, "left");
      return { bounds: [x(start), 0, x(end) - x(start), top], words: () => `phase ${index + 1}: ${words}` };
    });
    return [marks, ...rows];
  });
  const shared = strips.length < ranks.length ? " Where ranks share a strip, it shows the one that the others waited for most." : "";
  return section("over-time", "The run over time", `How each rank's time divides, from start to end.${shared}`, figure, partsLegend(ranks));
}

function timeByRank({ ranks }) {
  const figure = chart("Time by rank", 250, ({ width, height, box, text, level }) => {
    // A bar for several ranks shows the one that computes most, since a mean would hide a straggler.
    const step = Math.ceil(ranks.length / Math.max(1, Math.floor((width - LEFT) / 3)));
    const bars = Array.from({ length: Math.ceil(ranks.length / step) }, (_, index) => ranks.slice(index * step, (index + 1) * step));
    const top = largest(ranks.map((rank) => sum(rank.parts))) || 1;
    const y = (seconds) => height - BOTTOM - (seconds / top) * (height - BOTTOM - 8);
    const pitch = (width - LEFT) / bars.length;
    const gap = pitch > 6 ? pitch * 0.15 : 0;
    ticks(0, top, 5).forEach((tick) => level(duration(tick), y(tick)));
    const marks = bars.map((group, index) => {
      const shown = group.reduce((a, b) => (b.parts[0] > a.parts[0] ? b : a));
      const [from, to] = [index * pitch + gap, (index + 1) * pitch - gap].map((x) => Math.round(LEFT + x));
      let base = 0;
      shown.parts.forEach((seconds, part) => {
        box(PARTS[part][1], from, y(base + seconds), to - from, y(base) - y(base + seconds));
        base += seconds;
      });
      if (index % 2 ** Math.ceil(Math.log2(Math.ceil(36 / pitch))) === 0) text(group[0].rank, (from + to) / 2, height - 12);
      const among = step > 1 ? `, the busiest of ${rankRange(group[0].rank, group.at(-1).rank)}` : "";
      const parts = shown.parts.flatMap((seconds, part) => (seconds > 0 ? [`${PARTS[part][0]}: ${duration(seconds)}`] : []));
      return { bounds: [from, 0, to - from, height - BOTTOM], words: () => [`rank ${shown.rank} on ${shown.host}${among}`, ...parts].join("\n") };
    });
    return [marks];
  });
  const note = ranks.length > 64 ? "Where ranks share a bar, it shows the one that computes most." : "A late rank computes while the others wait.";
  return section("time", "Time by rank", note, figure, partsLegend(ranks));
}

function lateRanks({ late, waiting, sampled, ranks }) {
  if (!late.length) return section("late", "Late ranks", "No rank is known to have made another wait.");
  const rows = late.slice(0, 9).map((row) => ({ name: `rank ${row.rank}`, ...row }));
  if (late.length > 9) rows.push({ name: `${count(late.length - 9)} more`, seconds: sum(late.slice(9).map((row) => row.seconds)) });
  const figure = chart("Late ranks", rows.length * 25, ({ width, box, text }) => {
    const scale = (width - LEFT - 130) / largest(rows.map((row) => row.seconds));
    return rows.map(({ name, seconds, rank, unfinished_seconds: unfinished = 0 }, index) => {
      const [middle, length] = [index * 25 + 12, Math.max(1, seconds * scale)];
      text(name, LEFT + 8, middle, "right");
      box(rank === undefined ? REST : PARTS[1][1], LEFT + 14, middle - 9, length, 18);
      box(PARTS[5][1], LEFT + 14 + length, middle - 9, -unfinished * scale, 18);
      text(`${duration(seconds)} (${percent(seconds / waiting)})`, LEFT + 20 + length, middle, "left");
      const host = ranks.find((row) => row.rank === rank)?.host;
      const words = () => `${name}${host ? ` on ${host}` : ""}\n${duration(seconds)}${unfinished ? `, ${duration(unfinished)} of it unfinished` : ""}`;
      return [{ bounds: [0, middle - 12, width, 24], words }];
    });
  });
  return section("late", "Late ranks", `The waiting that began at each${sampled ? ", estimated from a sample" : ""}.`, figure);
}

function matrix({ matrix: { ranks, step, cells } }) {
  if (!cells.length) return section("matrix", "Rank to rank", "There was no point-to-point or one-sided traffic.");
  const [side, most] = [Math.ceil(ranks / step), largest(cells.map((cell) => cell[3]))];
  const span = (cell) => rankRange(cell * step, Math.min(ranks, (cell + 1) * step) - 1);
  // The least traffic must still differ from none.
  const strength = (bytes) => 0.08 + 0.92 * (bytes / (most || 1));
  const figure = chart("Bytes from rank to rank", 320 + BOTTOM, ({ context, width, box, text, rule, accent }) => {
    const length = Math.min(320, width - LEFT - 1);
    const edge = (cell) => Math.round((cell * length) / side);
    const rows = Array.from({ length: side }, () => []);
    for (const [from, to, messages, bytes] of cells) {
      const bounds = [LEFT + edge(to), edge(from), edge(to + 1) - edge(to), edge(from + 1) - edge(from)];
      context.globalAlpha = strength(bytes);
      box(accent, ...bounds);
      rows[from]?.push({ bounds, words: () => `${span(from)} to ${span(to)}\n${count(bytes)} bytes, ${count(messages)} messages` });
    }
    Object.assign(context, { globalAlpha: 1, strokeStyle: rule }).strokeRect(LEFT + 0.5, 0.5, length, length);
    for (let cell = 0; cell < side; cell += Math.ceil(side / 8)) {
      text(cell * step, LEFT + edge(cell + 0.5), length + 12);
      text(cell * step, LEFT - 6, Math.max(6, edge(cell + 0.5)), "right");
    }
    return rows;
  });
  const swatch = (bytes) => [volume(bytes), `color-mix(in srgb, var(--accent) ${bytes ? 100 * strength(bytes) : 0}%, transparent)`];
  const note = `Point-to-point and one-sided bytes, from row to column${step > 1 ? `, ${step} ranks to a cell` : ""}.`;
  return section("matrix", "Rank to rank", note, figure, legend([0, 0.25, 0.5, 0.75, 1].map((part) => swatch(part * most))));
}

function bandwidth(job) {
  const points = job.bandwidths;
  if (!points.length) return section("bandwidth", "Bandwidth against size", "No blocking collective moved data between ranks.");
  const names = [...new Set(points.map((point) => point.function))];
  const figure = chart("Bus bandwidth against size", 320 + BOTTOM, ({ context, width, height, text, level }) => {
    const [sizes, rates] = [points.map((point) => Math.log2(point.bytes[0] || 1)), points.map((point) => Math.log10(point.bus))];
    const [left, right] = [smallest(sizes) - 1, largest(sizes) + 1];
    const [low, high] = [Math.floor(smallest(rates)), Math.floor(largest(rates)) + 1];
    const x = (power) => LEFT + ((power - left) / (right - left)) * (width - LEFT);
    const y = (power) => height - BOTTOM - ((power - low) / (high - low)) * (height - BOTTOM - 8);
    for (let power = low; power <= high; power++) level(`${volume(10 ** power)}/s`, y(power));
    for (let power = left + 1; power < right; power += Math.ceil(((right - left) * 60) / width)) text(size(2 ** power), x(power), height - 12);
    const placed = points.map((point, index) => ({ ...point, x: x(sizes[index]), y: y(rates[index]) }));
    return names.map((name) => {
      const own = placed.filter((point) => point.function === name);
      Object.assign(context, { strokeStyle: colourOf(job, name), fillStyle: colourOf(job, name), lineWidth: 1.5 }).beginPath();
      own.forEach((point) => context.lineTo(point.x, point.y));
      context.stroke();
      return own.map((point) => {
        context.beginPath();
        context.arc(point.x, point.y, 3.5, 0, 2 * Math.PI);
        context.fill();
        const words = () => `${name}, ${point.bytes.map(count).join(" to ")} bytes\n${volume(point.bus)}/s in ${count(point.calls)} calls`;
        return { bounds: [point.x - 5, point.y - 5, 10, 10], words };
      });
    });
  });
  const note = "Bus bandwidth of blocking collectives, waiting included.";
  return section("bandwidth", "Bandwidth against size", note, figure, legend(names.map((name) => [name, colourOf(job, name)])));
}
