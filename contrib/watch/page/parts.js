// Small parts that several views use.

/** What the reader has opened or asked for. It outlasts each redrawing. */
const ui = { open: new Set(), limits: new Map(), confirming: "", copied: "", error: "" };

function href(view, subject = "") {
  return `#${new URLSearchParams({ ...(route.project && { project: route.project }), view, ...(subject && { subject }) })}`;
}

const badge = (state, text = state) => h(`span.badge.${toneOf(state)}`, text);
const card = (title, ...children) => h("section.card", title && h("h2", title), children);
const faint = (...children) => h("p.faint", children);
const taskLink = (key) => h("a", { href: href("task", key) }, key);
const list = (items) => h("ul", items.map((item) => h("li", item)));

function button(action, text, subject = "", style = "") {
  return h(`button${style}`, { type: "button", "data-action": action, "data-subject": subject }, text);
}

function facts(pairs) {
  return h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

function table(style, headings, rows) {
  const head = headings && h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading))));
  const cell = (content) => (content?.nodeName === "TD" ? content : h("td", content));
  return h("div.wide", h(`table.${style}`, head, h("tbody", rows.map((row) => h("tr", row.map(cell))))));
}

/** A part that is folded away. Its content is made only while it is open. */
function folded(name, title, makeContent) {
  const isOpen = ui.open.has(name);
  return h("details", { "data-name": name, open: isOpen && "" }, h("summary", title), isOpen && makeContent());
}

/** Draw the first items, and a button for more. */
function paged(name, items, first, draw) {
  const limit = ui.limits.get(name) ?? first;
  const rest = items.length - limit;
  const more = rest > 0 && h("p", button("more", `Show more (${number(rest)} left)`, JSON.stringify([name, limit]), ".small"));
  return [draw(items.slice(0, limit)), more];
}

function inOrder(counts) {
  return Object.entries(counts).sort(([one], [other]) => STATE_ORDER.indexOf(one) - STATE_ORDER.indexOf(other));
}

function bar(counts, style = "") {
  const parts = inOrder(counts).map(([state, amount]) => h(`span.${toneOf(state)}`, { style: `flex-grow: ${amount}` }));
  return h(`div.bar${style}`, { "aria-hidden": "true" }, parts);
}

function countsLine(counts) {
  const text = (state, amount) => (state === "input" ? count(amount, state) : `${number(amount)} ${state}`);
  return h("div.counts", inOrder(counts).map(([state, amount]) => h(`span.${toneOf(state)}`, text(state, amount))));
}

/** Add up a run's stages. Inputs are no work, so they count only if they are missing. */
function totals(stages) {
  const counts = {};
  for (const [state, amount] of stages.flatMap((stage) => Object.entries(stage.counts))) {
    if (state !== "input") counts[state] = (counts[state] ?? 0) + amount;
  }
  return counts;
}

function problemsCard(problems) {
  if (!problems.length) return null;
  return card("What went wrong", problems.map((problem) => {
    const keys = problem.keys.slice(0, 5);
    const rest = problem.count - keys.length;
    const search = h("a", { href: href("tasks", "is:problem") }, `${keys.length ? "and " : ""}${number(rest)} more`);
    const links = [...keys.map(taskLink), rest > 0 && search].filter(Boolean);
    return h("div.problem", h("div", links.map((link, index) => [index > 0 && ", ", link])), h("pre", problem.cause));
  }));
}

function cronLine(turn) {
  if (turn.missed) return h("p.bad.toned", `Cron missed its turn of ${when(turn.missed)}: `, h("code", turn.command));
  const hasFailed = /failed|killed|could not/.test(turn.last);
  return [
    faint(`Next cron turn: ${when(turn.next)}, `, h("code", turn.command)),
    hasFailed && h("p.bad.toned", `Its last turn: ${turn.last}`),
  ];
}
