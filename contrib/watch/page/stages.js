// The stage graph: a row for each stage, joined by rails as in a metro map. It stays legible when it is long or narrow.

/** Leave out a link that a longer way already implies. */
function withoutShortcuts(stages) {
  const above = new Map();
  return stages.map((stage) => {
    const implied = new Set(stage.needs.flatMap((name) => [...(above.get(name) ?? [])]));
    above.set(stage.name, new Set([...implied, ...stage.needs.filter((name) => above.has(name))]));
    return { name: stage.name, needs: stage.needs.filter((name) => !implied.has(name)) };
  });
}

/** Give each stage a lane, in which its rail runs down to the last stage that needs it. */
function layRails(stages) {
  const lastReader = new Map();
  stages.forEach((stage, row) => stage.needs.forEach((name) => lastReader.set(name, row)));
  const lanes = [];
  return stages.map((stage, row) => {
    const arriving = stage.needs.map((name) => lanes.indexOf(name)).filter((lane) => lane >= 0);
    for (const lane of arriving) {
      if (lastReader.get(lanes[lane]) === row) lanes[lane] = null;
    }
    const passing = lanes.flatMap((name, lane) => (name ? [lane] : []));
    const freed = arriving.filter((lane) => !lanes[lane]);
    const own = freed.length ? Math.min(...freed) : [...lanes, null].indexOf(null);
    const goesOn = lastReader.get(stage.name) > row;
    lanes[own] = goesOn ? stage.name : null;
    return { own, arriving, passing, goesOn, width: lanes.length };
  });
}

function drawRails(rails, laneWidth, width, tone) {
  const x = (lane) => 8 + lane * laneWidth;
  const own = x(rails.own);
  const paths = [
    ...rails.passing.map((lane) => `M${x(lane)} 0V100`),
    ...rails.arriving.map((lane) => `M${x(lane)} 0Q${x(lane)} 50 ${own} 50`),
    rails.goesOn ? `M${own} 50V100` : "",
  ];
  return h("div.rails", { style: `width: ${width}px`, "aria-hidden": "true" },
    h("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none" }, h("path", { d: paths.join("") })),
    h(`span.dot.${tone}`, { style: `left: ${own - 7}px` }));
}

function stageTone(counts) {
  const tones = Object.keys(counts).map(toneOf);
  return ["bad", "busy", "queued", "doubtful", "idle", "good", "restored"].find((tone) => tones.includes(tone)) ?? "reused";
}

function stageGraph(stages) {
  const laid = layRails(withoutShortcuts(stages));
  const lanes = Math.max(1, ...laid.map((rails) => rails.width));
  const laneWidth = Math.min(14, Math.min(160, innerWidth / 5) / lanes);
  const width = 16 + (lanes - 1) * laneWidth;
  return h("div", { role: "list" }, stages.map((stage, row) => {
    const title = stage.needs.length ? `Needs ${stage.needs.join(", ")}` : null;
    return h("div.stage", { role: "listitem", "data-stage": stage.name },
      drawRails(laid[row], laneWidth, width, stageTone(stage.counts)),
      h("div.body",
        h("a", { href: href("tasks", `stage:${stage.name}`), title }, stage.name),
        bar(stage.counts),
        countsLine(stage.counts)));
  }));
}
