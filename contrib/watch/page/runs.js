// The list of projects, one run, and the history.

function projectsView(news) {
  const lastNews = (project) => project.run?.updated ?? 0;
  const isBusy = (project) => Boolean(project.run && isLive(project.run));
  const projects = [...news.projects].sort((one, other) => {
    if (isBusy(one) && isBusy(other)) return other.run.started - one.run.started;
    return isBusy(other) - isBusy(one) || lastNews(other) - lastNews(one);
  });
  const none = card("No project yet", h("p", "A folder appears here when you next run something in it."));
  return [h("h1", "Projects"), projects.length ? h("div.grid", projects.map((one) => projectCard(one, news.now))) : none];
}

function projectCard(project, now) {
  const run = project.run;
  const tick = (past) => h(`span.${toneOf(past.outcome)}`, { title: `${when(past.started)}: ${past.outcome}` });
  return h("section.card.project",
    h("div.spread",
      h("h2", { style: "margin: 0" }, h("a", { href: `#project=${project.id}` }, project.name)),
      run && badge(run.outcome, outcomeName(run.outcome))),
    faint(project.folder),
    run && [
      h("p", h("code", run.command)),
      run.stages.length > 0 && [bar(totals(run.stages), ".large"), countsLine(totals(run.stages))],
      h("div.spread",
        faint(isLive(run) ? `Started ${roughSpan(now - run.started)} ago` : `${when(run.updated)}, ${roughSpan(now - run.updated)} ago`),
        h("div.ticks", { "aria-hidden": "true" }, project.recent.map(tick))),
    ],
    project.cron.map(cronLine));
}

function controls(run, news) {
  if (!source.isLive || !["running", "paused"].includes(run.outcome)) return null;
  if (ui.confirming === run.id) {
    return h("div.together", button("stop", "Stop it, and cancel its jobs", run.id, ".danger"), button("keep", "Keep running"));
  }
  const isPausedAlone = run.outcome === "paused" && !news.paused;
  return h("div.together",
    isPausedAlone ? button("resume", "Resume", run.id) : button("pause", "Pause", run.id),
    button("confirm", "Cancel", run.id, ".danger"));
}

function runCard(run, news) {
  const counts = totals(run.stages);
  const notes = {
    paused: "No further task starts. Those that are running or queued go on.",
    "was killed": "Its process ended without a word. These counts are the last that it gave.",
  };
  return h("section.card", { id: "run" },
    h("div.spread",
      h("div.together", badge(run.outcome, outcomeName(run.outcome)), h("code", run.command)),
      controls(run, news)),
    run.stages.length > 0 && [bar(counts, ".large"), countsLine(counts)],
    facts([
      ["Started", when(run.started)],
      [isLive(run) ? "Elapsed" : "Took", span((isLive(run) ? news.now : run.updated) - run.started)],
      ["Time left", run.outcome === "running" && (run.seconds_left ? `about ${roughSpan(run.seconds_left)}` : "not yet known")],
      ["Process", run.host && `${run.pid} on ${run.host}`],
    ]),
    notes[run.outcome] && faint(notes[run.outcome]),
    run.message && h("pre", run.message));
}

const QUEUE_REASONS = {
  Priority: "other jobs come first",
  Resources: "it is next, when enough cores and memory are free",
  BeginTime: "its start time has not come",
  Dependency: "it waits for another job",
  ReqNodeNotAvail: "the nodes that it needs are down or reserved",
  PartitionDown: "its partition is down",
};

function queueReason(reason) {
  const isLimit = /^(QOS|Assoc)/.test(reason);
  const meaning = isLimit ? "your account is at one of its limits" : QUEUE_REASONS[reason.split(",")[0]];
  return meaning ? `${reason}: ${meaning}` : reason;
}

function jobsCard(jobs) {
  if (!jobs.length) return null;
  return card("Cluster jobs", table("rows", null, jobs.map((group) => [
    h("td.short", badge(group.state)),
    h("td.short", `${count(group.count, "job")} on ${group.cluster}`),
    group.state === "queued" && queueReason(group.reason),
    h("td.faint", group.ids.join(", "), group.count > group.ids.length && ", …"),
  ])));
}

function activeCard(run, now) {
  if (!run.active.length) return null;
  const row = (task) => [
    h("td.short", badge(task.state)),
    taskLink(task.key),
    h("td.short", roughSpan(now - task.since)),
    h("td.faint", [task.percent != null && `${task.percent}%`, task.message, task.job].filter(Boolean).join(" · ")),
  ];
  return card("Under way", paged("active", run.active, 10, (tasks) => table("rows", null, tasks.map(row))));
}

function reasonsCard(run) {
  const byReason = new Map();
  for (const stage of run.stages) {
    for (const [text, amount] of stage.reasons) {
      byReason.set(text, [...(byReason.get(text) ?? []), `${stage.name} (${number(amount)})`]);
    }
  }
  if (!byReason.size) return null;
  const rows = (reasons) => table("rows.halves", null, reasons.map(([text, stages]) => [text, h("td.faint", stages.join(", "))]));
  return card("What ran, and why", paged("reasons", [...byReason], 10, rows));
}

function runView(news, overview) {
  const earlier = overview?.earlier_runs ?? [];
  const run = news.run ?? earlier.find((past) => !route.subject || past.id === route.subject);
  if (!run) return card("", h("p", "No such run is on record."));
  const others = news.live.filter((other) => other.id !== run.id);
  return [
    others.map((other) => h("div.banner.busy", "Also live: ", h("a", { href: href("run", other.id) }, other.command))),
    runCard(run, news),
    problemsCard(run.problems),
    run.stages.length > 0 && card("Stages", stageGraph(run.stages)),
    activeCard(run, news.now),
    jobsCard(run.jobs),
    reasonsCard(run),
    !isLive(run) && timelineCard(overview?.timelines[run.id]),
  ];
}

function runSummary(run) {
  const problem = run.problems[0];
  if (run.message) return run.message.trim().split("\n").at(-1);
  if (problem) return [problem.keys[0], problem.cause.split("\n").at(-1)].filter(Boolean).join(": ");
  const first = run.stages.find((stage) => stage.reasons.length);
  return first ? `${first.name}: ${first.reasons[0][0]}` : "";
}

function historyView(news, overview) {
  const runs = [...news.runs, ...(overview?.earlier_runs ?? [])].sort((one, other) => other.started - one.started);
  const row = (run) => [
    h("td.short", badge(run.outcome, outcomeName(run.outcome))),
    h("td.short", h("a", { href: href("run", run.id) }, when(run.started))),
    h("td.short", span(run.updated - run.started)),
    [h("code", run.command), countsLine(totals(run.stages)), h("div.faint", runSummary(run).slice(0, 300))],
  ];
  return card("", paged("history", runs, 40, (shown) => table("rows", ["Outcome", "Started", "Took", "Run"], shown.map(row))));
}
