// The stacks behind the waiting, with callers above what they call.
/* global element, section, largest, duration, percent, colourOf, chart */
/* exported flame */

function stackTree(stacks) {
  const root = { name: "all waiting", seconds: 0, children: new Map() };
  for (const [seconds, frames, call, place] of stacks) {
    root.seconds += seconds;
    let node = root;
    for (const name of [...frames, `${call} at ${place}`]) {
      if (!node.children.has(name)) node.children.set(name, { name, seconds: 0, children: new Map(), parent: node });
      node = node.children.get(name);
      node.seconds += seconds;
    }
    node.call = call;
  }
  return root;
}

function flame(job) {
  if (!job.stacks.length) return "";
  const [root, pitch] = [stackTree(job.stacks), 21];
  const isWide = (node, whole) => node.seconds >= 0.002 * whole;
  const depth = (node) => 1 + largest([0, ...[...node.children.values()].filter((child) => isWide(child, root.seconds)).map(depth)]);
  const levels = depth(root);
  let shown = root;
  const show = (node) => ((shown = node ?? shown), figure.canvas.repaint());
  const figure = chart("Stacks behind the waiting", levels * pitch, ({ context, width, box, text, ink, rule }) => {
    const rows = Array.from({ length: levels }, () => []);
    const draw = (node, left, level) => {
      const bounds = [left, level * pitch, Math.max(1, (width * node.seconds) / shown.seconds - 1), pitch - 1];
      box(node.call ? colourOf(job, node.call) : rule, ...bounds);
      const room = Math.floor((node.name.length * (bounds[2] - 8)) / context.measureText(node.name).width);
      const label = room >= node.name.length ? node.name : room > 4 ? `${node.name.slice(0, room - 2)}…` : "";
      text(label, left + 4, (level + 0.5) * pitch, "left", node.call ? "#10141a" : ink);
      const words = () => `${node.name}\n${duration(node.seconds)}, ${percent(node.seconds / root.seconds)} of the waiting`;
      rows[level].push({ bounds, words, open: () => show(node === shown ? node.parent : node) });
      for (const child of [...node.children.values()].sort((a, b) => b.seconds - a.seconds)) {
        if (level + 1 < levels && isWide(child, shown.seconds)) draw(child, left, level + 1);
        left += (width * child.seconds) / shown.seconds;
      }
    };
    draw(shown, 0, 0);
    return rows;
  });
  const note = "The calls in which ranks waited, each beneath its callers and as wide as its waiting. Enter, a double click or a double tap widens one.";
  return section("flame", "Stacks behind the waiting", note, figure, element("button", { onclick: () => show(root) }, "Show all"));
}
