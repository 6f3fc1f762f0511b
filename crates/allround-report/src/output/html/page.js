// Puts the page together: the answers first, and then the evidence.
/* global PARTS, element, section, duration, percent, repaintAll, overTime, flame, timeByRank, lateRanks, matrix, bandwidth,
   timeline, table */

const data = JSON.parse(document.getElementById("data").textContent);

const bar = (fraction, colour) =>
  element("div", { className: "bar" }, element("i", { style: `width: ${100 * Math.min(1, fraction)}%; background: ${colour}` }));

function efficiencies({ efficiency }) {
  if (!efficiency) return "";
  const tiles = [
    ["parallel", "Parallel efficiency", "the share of the run that is compute, and the product of the three beside it"],
    ["load_balance", "Load balance", "mean over greatest compute time"],
    ["serialization", "Serialisation", "what is left when ranks have waited for each other in turn"],
    ["transfer", "Transfer", "the run on an ideal network over the real one"],
  ].map(([key, name, meaning]) =>
    element("div", {}, element("b", {}, percent(efficiency[key])), name, bar(efficiency[key], "var(--accent)"), element("small", {}, meaning)),
  );
  return element("div", { id: "efficiency" }, ...tiles);
}

function causes({ causes, waiting }) {
  const item = ([seconds, sentence, between]) =>
    element("li", {}, element("b", {}, duration(seconds)), element("div", {}, sentence, element("small", {}, between ?? ""), bar(seconds / waiting, PARTS[1][1])));
  return causes.length ? section("causes", "Where the waiting began", "", element("ol", {}, ...causes.map(item))) : "";
}

function whereabouts({ findings, groups, verdict }) {
  const stack = (frames) => (frames.length > 1 ? element("small", {}, `stack: ${frames.join(" < ")}`) : "");
  const items = groups.map(([activity, detail, frames]) => element("li", {}, activity, element("small", {}, detail), stack(frames)));
  const others = findings.filter((finding) => finding !== verdict).map((finding) => element("p", {}, `Also: ${finding}`));
  return groups.length ? section("stuck", "Where the ranks are", "", element("ul", {}, ...items), ...others) : "";
}

function show(index) {
  const job = data.jobs[index];
  document.title = `allround: ${job.headline}`;
  const isAbove = ([label]) => ["job", "efficiency", "cause"].includes(label);
  const facts = [...job.facts.filter((fact) => !isAbove(fact)), ...data.problems.slice(0, 20).map((problem) => ["problem", problem])];
  document.getElementById("job").replaceChildren(
    element("h1", { className: job.verdict.length > 160 ? "long" : "" }, job.verdict),
    efficiencies(job),
    whereabouts(job),
    causes(job),
    overTime(job),
    flame(job),
    section("facts", "The job", "", element("dl", {}, ...facts.flatMap(([label, fact]) => [element("dt", {}, label), element("dd", {}, fact)]))),
    element("div", { className: "charts" }, timeByRank(job), lateRanks(job), matrix(job), bandwidth(job)),
    timeline(job),
    ...job.tables.map(table),
  );
  repaintAll();
}

function heading() {
  if (data.jobs.length === 1) return element("p", {}, `allround: ${data.jobs[0].headline}`);
  const options = data.jobs.map((job, at) => element("option", { selected: at === data.main }, `job ${job.number}: ${job.headline}`));
  return element("select", { ariaLabel: "Job", onchange: (event) => show(event.target.selectedIndex) }, ...options);
}

addEventListener("resize", repaintAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaintAll);
document.getElementById("page").append(heading(), element("div", { id: "job" }));
show(data.main);
