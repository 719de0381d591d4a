// The search through all tasks, and one task.

const doesWork = (task) => task.kind !== "input" && task.kind !== "wrapper";
const PROBLEM_STATES = ["failed", "missing", "broken"];

/** Return a function that gives a task's state. What a live run has done since the last plan comes first. */
function stateReader(news) {
  const active = new Map(news.live.flatMap((run) => run.active).map((task) => [task.key, task.state]));
  const ended = news.live.length ? source.ended() : {};
  return (task) => active.get(task.key) ?? ended[task.key] ?? task.verdict;
}

function matches(task, word, state) {
  if (word === "is:problem") return PROBLEM_STATES.includes(state);
  if (word.startsWith("stage:")) return familyOf(task.key).toLowerCase() === word.slice("stage:".length);
  return task.searched.includes(word) || state.includes(word);
}

function taskNote(task, state) {
  if (state !== task.verdict) return "";
  if (state === "failed") return task.attempt?.cause ?? "";
  return task.reasons[0] ?? task.outputs[0]?.[0] ?? "";
}

function taskRows(name, tasks, stateOf, first) {
  const row = (task) => [
    h("td.short", badge(stateOf(task))),
    taskLink(task.key),
    h("td.faint", taskNote(task, stateOf(task)).slice(0, 300)),
    h("td.short.faint", task.attempt?.usage.started ? span(task.attempt.usage.wall) : ""),
  ];
  return paged(name, tasks, first, (shown) => table("rows", null, shown.map(row)));
}

function tasksView(news, overview) {
  const known = source.table();
  const hint = "Task, parameter, file or state";
  const search = h("input", { id: "search", type: "search", placeholder: hint, "aria-label": "Search the tasks", value: route.subject });
  if (!known) return [search, faint("Loading…")];
  const stateOf = stateReader(news);
  const words = route.subject.toLowerCase().split(/\s+/).filter(Boolean);
  const found = known.worstFirst.filter((task) => words.every((word) => matches(task, word, stateOf(task))));
  const isActive = (task) => ["running", "queued"].includes(stateOf(task));
  const ordered = news.live.length ? [...found.filter(isActive), ...found.filter((task) => !isActive(task))] : found;
  const showsStages = !words.length && !news.live.length && overview.stages.length > 0;
  return [
    search,
    showsStages && card("Stages, as they stand now", stageGraph(overview.stages)),
    card("", h("p.faint", { id: "found", role: "status" }, `${number(found.length)} of ${number(known.tasks.length)} tasks and inputs`),
      taskRows("found", ordered, stateOf, 50)),
  ];
}

function rerunCommand(task, rerun, folder) {
  const family = shellWord(familyOf(task.key));
  const words = [rerun.before];
  if (rerun.names_task) {
    words.push(family, task.flags, rerun.after);
    if (task.kind === "task") words.push("--force-from", family);
  } else if (task.outputs.length) {
    words.push("--forcerun", shellWord(task.outputs[0][0]));
  }
  return (folder ? `cd ${shellWord(folder)} && ` : "") + words.filter(Boolean).join(" ");
}

function rerunCard(task, known, folder) {
  const command = rerunCommand(task, known.reruns[task.request], folder);
  return card("",
    h("div.spread", h("h2", "To run it again"), button("copy", ui.copied === command ? "Copied" : "Copy", command, ".small")),
    h("pre", { id: "rerun" }, command),
    command.includes("***") && faint("Put the secret in the place of ***."),
    task.kind !== "task" && faint("It is a plain Luigi task, so remove its outputs first."));
}

function usageFacts(usage) {
  if (!usage.started) return null;
  const asked = (text) => (text ? ` of ${text}` : "");
  return facts([
    ["Last started", when(usage.started)],
    ["Took", span(usage.wall) + asked(usage.walltime && span(usage.walltime))],
    ["CPU time", span(usage.cpu)],
    ["Peak memory", size(usage.peak_memory) + asked(usage.memory && size(usage.memory))],
    ["Read, written", `${size(usage.read)}, ${size(usage.written)}`],
    ["Where", [usage.cluster, usage.job && `job ${usage.job}`, usage.host && `on ${usage.host}`].filter(Boolean).join(" ")],
  ]);
}

/** Say what keeps a task that has to run from starting. */
function waitsPart(task, known, stateOf, news) {
  if (!task || !["stale", "waiting"].includes(stateOf(task))) return null;
  const isSettled = (other) => ["up to date", "input", "done", "restored"].includes(stateOf(other));
  const unsettled = task.needs.map((place) => known.tasks[place]).filter((other) => !isSettled(other));
  if (unsettled.length) return [h("h3", "It waits for"), taskRows(`waits ${task.key}`, unsettled, stateOf, 5)];
  if (!news.live.length) return faint("All that it needs is there. It waits for the next run.");
  if (news.live.every((run) => run.outcome === "paused")) return faint("All that it needs is there, but the run is paused.");
  return faint("All that it needs is there. If the live run asks for it, it starts when cores and resources are free.");
}

function taskHead(key, task, state, attempt, active, now, waits) {
  const willRun = task && state === task.verdict && task.reasons.length > 0;
  const reasonsTitle = { stale: "Why it is out of date", waiting: "Why it may run", missing: "What is missing", broken: "Why it cannot be planned" };
  return h("section.card", { id: "task" },
    h("div.spread", h("h2", { style: "margin: 0" }, key), state && badge(state)),
    !state && faint("This task is in no plan now."),
    active && facts([
      [active.state === "queued" ? "Queued for" : "Running for", roughSpan(now - active.since)],
      ["Progress", active.percent != null && `${active.percent}%`],
      ["Job", active.job],
      ["It says", active.message],
    ]),
    !active && attempt?.cause && [h("h3", "Why it failed"), h("pre", attempt.cause)],
    (willRun || (active && task?.reasons.length > 0)) && [h("h3", active ? "Why it runs" : (reasonsTitle[state] ?? "Why it will run")), list(task.reasons)],
    waits,
    !active && attempt && [
      attempt.reasons.length > 0 && [h("h3", attempt.is_restored ? "Why it was restored" : "Why it last ran"), list(attempt.reasons)],
      attempt.is_restored && faint("An earlier result was put back, so the task did not run. What follows is from the run that made that result."),
      usageFacts(attempt.usage),
      attempt.commands.length > 0 && [h("h3", "Commands"), attempt.commands.map((command) => h("pre", command))],
    ]);
}

function taskView(news) {
  const key = route.subject;
  const known = source.table();
  const task = known?.byKey.get(key);
  const latest = source.task(key);
  const stateOf = stateReader(news);
  const active = news.live.flatMap((run) => run.active).find((one) => one.key === key);
  const state = task ? stateOf(task) : (active?.state ?? (known ? "" : "being checked"));
  const head = taskHead(key, task, state, latest?.attempt ?? task?.attempt, active, news.now, waitsPart(task, known, stateOf, news));
  const isOlder = active ? active.state === "queued" : latest?.attempt?.is_restored;
  const logTitle = isOlder ? "Log of the last time that it ran" : "Log";
  const log = latest?.log && card(logTitle, h("pre.log", { tabindex: 0, "aria-label": "Log" }, latest.log));
  if (!task) return [head, log];
  const place = known.tasks.indexOf(task);
  const needs = task.needs.map((other) => known.tasks[other]);
  const readers = known.tasks.filter((other) => other.needs.includes(place));
  return [
    head,
    log,
    doesWork(task) && rerunCard(task, known, news.folder),
    needs.length > 0 && card("Inputs", taskRows(`needs ${key}`, needs, stateOf, 10)),
    task.outputs.length > 0 && card(doesWork(task) ? "Outputs" : "Files", paged(`outputs ${key}`, task.outputs, 10, fileRows)),
    readers.length > 0 && card("Needed by", taskRows(`readers ${key}`, readers, stateOf, 10)),
    task.recipe != null && card("Made with", stepPart(key, describeStep([task], known))),
  ];
}
