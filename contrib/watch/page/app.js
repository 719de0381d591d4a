// The frame of the page, its addresses, and what the buttons do.

const frozen = JSON.parse(document.getElementById("frozen").textContent);
const source = frozen ? new FrozenSource(frozen) : new LiveSource();
const VIEWS = {
  run: runView, results: resultsView, result: resultView, tasks: tasksView, task: taskView,
  history: historyView, resources: resourcesView,
};
const TABS = { run: "Run", results: "Results", tasks: "Tasks", history: "History", resources: "Resources" };
let route = readRoute();

function readRoute() {
  const given = new URLSearchParams(location.hash.slice(1));
  const first = frozen ? "results" : "run";
  const view = Object.hasOwn(VIEWS, given.get("view")) ? given.get("view") : first;
  const project = /^[0-9a-f]+$/.test(given.get("project")) ? given.get("project") : "";
  return { project, view, subject: given.get("subject") ?? "" };
}

function topBar() {
  const logo = h("svg", { width: 22, height: 22, viewBox: "0 0 24 24", "aria-hidden": "true" },
    h("path", { d: "M4 6h6a3 3 0 0 1 3 3v6a3 3 0 0 0 3 3h4" }));
  const links = frozen
    ? h("span.faint", `Report of ${when(frozen.written)}`)
    : h("div.together", { style: "gap: 18px" }, h("a", { href: "#" }, "Projects"), h("a", { href: "static/visualiser/index.html" }, "Luigi's page"));
  return h("header", h("div.spread", h("a.brand", { href: "#" }, logo, "greenpipe"), links));
}

function headline(news, overview) {
  if (news.live.length && !overview?.unplanned.length) {
    if (route.view === "run") return null;
    const age = news.check ? ` The project was checked ${roughSpan(news.now - news.check.began)} ago.` : "";
    return h("div.banner.busy", h("a", { href: href("run") }, frozen ? "A run was still going." : "A run is going on."), age);
  }
  if (!overview || !news.is_recent) {
    return !news.live.length && h("div.banner.idle", { id: "headline" }, "Checking what is up to date…");
  }
  const checked = news.check && h("div.together",
    h("span.faint", news.is_checking ? "Checking again…" : `Checked ${roughSpan(news.now - news.check.began)} ago`),
    button("check", "Check now", "", ".small"));
  const isCause = (name) => overview.unplanned.length > 0 || overview.results.some((result) => result.cause.includes(name));
  const lacksSecrets = news.left_out.some(isCause);
  return h(`div.banner.${overview.headline.tone}`, { id: "headline" },
    h("div.spread", h("strong", { role: "status" }, overview.headline.text), checked),
    overview.unplanned.map((request) => [request.command && h("p", h("code", request.command)), h("pre", request.cause)]),
    lacksSecrets && faint(`This page plans without ${news.left_out.join(", ")}. If the project needs one, use \`greenpipe status\`.`),
    overview.notes.map((note) => faint(note)));
}

function projectPage(sent) {
  const overview = source.overview();
  const news = { ...sent, is_recent: sent.is_recent && (frozen || source.hasLatest()) };
  const current = { task: "tasks", result: "results" }[route.view] ?? route.view;
  const tab = ([view, title]) => h("a", { href: href(view), "aria-current": view === current && "page" }, title);
  return [
    h("div", h("h1", news.name), news.folder && faint(news.folder), news.cron.map(cronLine)),
    h("div", { style: "display: contents" }, headline(news, overview)),
    h("nav", { "aria-label": "This project" }, Object.entries(TABS).map(tab)),
    VIEWS[route.view](news, overview),
  ];
}

function content(news) {
  if (!news) return null;
  if (news.error) return card("", h("p", news.error));
  const paused = news.paused && h("div.banner.doubtful.spread", h("strong", "The scheduler is paused, so no run starts a task."), button("unpause", "Resume all"));
  return [
    h("div", { style: "display: contents" }, paused, ui.error && h("div.banner.bad", { role: "alert" }, ui.error)),
    frozen || route.project ? projectPage(news) : projectsView(news),
  ];
}

function draw() {
  const news = source.news();
  const shown = document.getElementById("page");
  if (!news && !source.lost) return;
  const main = h("main", { tabindex: -1 }, content(news));
  const alarm = h("div", { style: "display: contents" }, source.lost && h("div.alarm", { role: "alert" }, source.lost));
  const hadLog = shown.querySelector("pre.log");
  patch(shown, h(source.lost ? "div.lost" : "div", { id: "page" }, alarm, topBar(), main));
  fillPictures();
  const log = shown.querySelector("pre.log");
  if (log && !hadLog) log.scrollTop = log.scrollHeight;
  const state = news?.live?.length && !frozen ? `${news.live[0].outcome}: ` : "";
  document.title = news?.name ? `${state}${news.name} · greenpipe` : "greenpipe";
}

const ACTIONS = {
  pause: (run) => source.control("pause", run),
  resume: (run) => source.control("resume", run),
  unpause: () => source.control("unpause"),
  confirm: (run) => (ui.confirming = run),
  keep: () => (ui.confirming = ""),
  stop: (run) => source.control("stop", run),
  check: () => source.refresh(["check"]),
  async copy(text) {
    await navigator.clipboard.writeText(text);
    ui.copied = text;
  },
  more(subject) {
    const [name, limit] = JSON.parse(subject);
    ui.limits.set(name, 5 * limit);
  },
};

document.addEventListener("click", async (event) => {
  const pressed = event.target.closest("[data-action]");
  const summary = event.target.closest("summary");
  if (summary) {
    event.preventDefault();
    const name = summary.parentElement.dataset.name;
    if (!ui.open.delete(name)) ui.open.add(name);
  } else if (pressed) {
    await ACTIONS[pressed.dataset.action](pressed.dataset.subject);
  }
  if (summary || pressed) draw();
});

document.addEventListener("input", (event) => {
  history.replaceState(null, "", href("tasks", event.target.value));
  route = readRoute();
  draw();
});

let searchIsWanted = false;

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.id === "search" || !(frozen || route.project)) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
  searchIsWanted = route.view !== "tasks";
  if (searchIsWanted) location.hash = href("tasks");
});

addEventListener("hashchange", async () => {
  route = readRoute();
  ui.error = "";
  await source.refresh();
  draw();
  const search = document.getElementById("search");
  if (search && document.activeElement !== search) search.value = route.subject;
  if (searchIsWanted) search?.focus();
  else if (!document.activeElement.closest("nav, #search")) document.querySelector("main")?.focus();
  searchIsWanted = false;
  scrollTo(0, 0);
});

draw();
source.start();
