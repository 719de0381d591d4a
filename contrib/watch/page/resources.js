// A run's timeline, and what each stage used.

const TIMELINE_WIDTH = 800;
const LANE_HEIGHT = 8;

function timelineRow(row) {
  const height = row.curve.length ? 30 : Math.max(16, row.lanes * LANE_HEIGHT);
  const laneHeight = height / row.lanes;
  const most = Math.max(...row.curve, 1);
  const points = row.curve.map((running, x) => `L${x} ${(height * (1 - running / most)).toFixed(1)}`);
  const drawBar = (one) => h(`rect.${one.failed ? "bad" : "good"}`,
    { x: one.left, y: one.lane * laneHeight + 1, width: Math.max(2, one.width - 1), height: laneHeight - 2 },
    h("title", one.key));
  return h("div.lane",
    h("div", row.family, h("span.faint", ` · ${number(row.tasks)}`)),
    h("svg", { viewBox: `0 0 ${TIMELINE_WIDTH} ${height}`, height, preserveAspectRatio: "none", "aria-hidden": "true" },
      points.length > 0 && h("path.good", { d: `M0 ${height}${points.join("")}V${height}Z` }),
      row.bars.map(drawBar)));
}

function timelineCard(timeline) {
  if (!timeline) return null;
  const tick = ([x, text]) => h("span", { style: `left: ${(100 * x) / TIMELINE_WIDTH}%` }, text);
  return card("Timeline",
    timeline.rows.map(timelineRow),
    h("div.lane", h("div"), h("div.axis", timeline.ticks.filter(([x]) => x < 0.93 * TIMELINE_WIDTH).map(tick))),
    faint("A task that a later run has made again is drawn there. A large stage shows how many tasks ran at once."));
}

function share(used, asked, format) {
  if (!asked) return format(used);
  const isTight = used > 0.9 * asked;
  const parts = { [isTight ? "stale" : "done"]: used / asked, waiting: Math.max(0, 1 - used / asked) };
  return [`${format(used)} of ${format(asked)}`, bar(parts)];
}

function resourcesView(news, overview) {
  if (!overview) return null;
  if (!overview.demands.length) return card("", h("p", "No task of the graph has run yet."));
  const suggestion = (demand) => Object.entries(demand.suggested).map(([name, value]) => (name === "cpus" ? `${value} cpus` : value));
  const row = (demand) => [
    h("b", demand.family),
    number(demand.tasks),
    span(demand.cpu),
    span(demand.median_wall),
    share(demand.longest_wall, demand.walltime, span),
    share(demand.peak_memory, demand.memory, size),
    `${Math.min(demand.cores, demand.cpus).toFixed(1)} of ${demand.cpus}`,
    suggestion(demand).join(", "),
  ];
  const headings = ["Stage", "Tasks", "CPU time", "Median time", "Longest", "Peak memory", "Cores busy", "Suggested"];
  return [
    card("Used, of what was requested", table("numbers", headings, overview.demands.map(row))),
    card("To use the suggestions",
      h("pre", "greenpipe advice --apply"),
      faint("This writes them into luigi.cfg, and leaves its other lines as they are. They are 1.25 times the peak memory ",
        "of the whole task plus 100 MB, and twice the longest time. After a task has hit a limit, they are twice that limit.")),
  ];
}
