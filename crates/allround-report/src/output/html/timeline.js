// The calls that the recording has kept one by one.
/* global LEFT, BOTTOM, element, section, largest, smallest, count, duration, ticks, legend, colourOf, chart */
/* exported timeline */

/** Stripes in the page's own colour, which mark a slice that stands for several calls. */
function hatching(context, paper) {
  const tile = Object.assign(new OffscreenCanvas(4, 4).getContext("2d"), { fillStyle: paper });
  tile.fillRect(0, 0, 4, 2);
  return context.createPattern(tile.canvas, "repeat");
}

function timeline(job) {
  const { lanes, labels, dropped, traced } = job.timeline;
  const used = lanes.filter((lane) => lane.slices.length);
  if (!used.length) return section("timeline", "Timeline", "No call was kept.");
  const colours = labels.map(([name]) => colourOf(job, name));
  const first = smallest(used.map((lane) => lane.slices[0][0]));
  const last = Math.max(first + 1000, largest(used.flatMap((lane) => lane.slices.map(([start, length]) => start + length))));
  const pitch = lanes.length > 16 ? 13 : 24;
  const coverage = element("p", { className: "coverage", role: "status" });
  let [from, to] = [first, last];

  const figure = chart("Timeline", lanes.length * pitch + BOTTOM, ({ context, width, height, box, text, paper, rule }) => {
    const x = (time) => Math.min(width, Math.max(LEFT, LEFT + ((time - from) / (to - from)) * (width - LEFT)));
    const instant = (time) => duration(time / 1e9, Math.min(15, Math.ceil(Math.log10(to / (to - from))) + 3));
    coverage.textContent = `It shows ${instant(from)} to ${instant(to)} of a run of ${duration(job.elapsed)}.`;
    for (const tick of ticks(from, to, Math.max(2, width / 130))) {
      box(rule, Math.round(x(tick)), 0, 1, height - BOTTOM);
      if (x(tick) < width - 30) text(instant(tick), x(tick), height - 12);
    }
    const stripes = hatching(context, paper);
    return lanes.map(({ rank, slices, unkept }, row) => {
      const boundsOf = (start, end) => [x(start), row * pitch + 1, Math.max(1, x(end) - x(start)), pitch - 3];
      text(`rank ${rank}`, LEFT - 6, (row + 0.5) * pitch, "right");
      const gaps = unkept && unkept[1] > from && unkept[0] < to ? [{ bounds: boundsOf(...unkept), words: () => `rank ${rank}: calls not kept` }] : [];
      gaps.forEach(({ bounds }) => box(rule, ...bounds));
      const marks = slices.filter(([start, length]) => start <= to && start + length >= from).map(([start, length, label, calls, time]) => {
        const bounds = boundsOf(start, start + length);
        // Ink follows the time in calls, or many brief calls would look like one long wait.
        context.globalAlpha = Math.min(1, Math.max(0.15, Math.min(1, x(start + length) - x(start)) * (length ? time / length : 1)));
        box(colours[label], ...bounds);
        context.globalAlpha = 1;
        if (calls > 1) box(stripes, ...bounds);
        const [call, spent] = [labels[label].join(" at "), duration(time / 1e9)];
        const what = calls > 1 ? `${count(calls)} calls merged, the longest ${call}\n${spent} in all` : `${call}\n${spent}`;
        return { bounds, words: () => `rank ${rank}: ${what}, from ${instant(start)}` };
      });
      return [...gaps, ...marks];
    });
  });

  const { canvas } = figure;
  const show = (start, length) => {
    length = Math.min(last - first, Math.max(1000, length));
    from = Math.max(first, Math.min(last - length, start));
    to = from + length;
    canvas.repaint();
  };
  const across = (pixels) => pixels / (canvas.clientWidth - LEFT);
  const zoom = (factor, centre) => show(from + (to - from) * centre * (1 - factor), (to - from) * factor);
  const zoomAtChosen = (factor) => zoom(factor, figure.chosen() ? across(figure.chosen().bounds[0] - LEFT) : 0.5);
  const pan = (screens) => show(from + screens * (to - from), to - from);
  let dragged = 0;
  canvas.addEventListener("dblclick", (event) => zoom(0.25, across(event.offsetX - LEFT)));
  canvas.addEventListener("pointerdown", (event) => (dragged = event.clientX));
  canvas.addEventListener("pointermove", (event) => {
    if (!event.buttons || Math.abs(dragged - event.clientX) < 3) return;
    pan(across(dragged - event.clientX));
    dragged = event.clientX;
  });
  canvas.addEventListener("keydown", ({ key, shiftKey, ctrlKey, metaKey }) => {
    const [factor, screens] = [{ "+": 0.25, "=": 0.25, "-": 4 }[key], { ArrowLeft: -0.25, ArrowRight: 0.25 }[key]];
    if (factor && !ctrlKey && !metaKey) zoomAtChosen(factor);
    if (screens && shiftKey) pan(screens);
  });
  const actions = {
    "Zoom in": () => zoom(0.25, 0.5),
    "Zoom out": () => zoom(4, 0.5),
    Earlier: () => pan(-0.5),
    Later: () => pan(0.5),
    "Show all": () => show(first, last - first),
  };
  const notes = [
    "Blank is time between calls. Drag, or press Shift and an arrow, to move; + and - zoom.",
    lanes.length < job.ranks.length && `${lanes.length} of ${count(job.ranks.length)} ranks are shown, the latest among them.`,
    dropped && `${count(dropped)} of their calls were not kept${traced ? ", since the trace was full" : ': "allround run --trace" keeps the earlier ones'}.`,
  ];
  const key = job.functions.filter((name) => labels.some((label) => label[0] === name)).map((name) => [name, colourOf(job, name)]);
  if (used.some((lane) => lane.slices.some((slice) => slice[3] > 1))) {
    key.push(["several calls merged", "repeating-linear-gradient(var(--faint) 0 2px, transparent 2px 4px)"]);
  }
  if (dropped) key.push(["calls not kept", "var(--rule)"]);
  const buttons = Object.entries(actions).map(([name, onclick]) => element("button", { onclick }, name));
  return section("timeline", "Timeline", notes.filter(Boolean).join(" "), coverage, figure, legend(key), ...buttons);
}
