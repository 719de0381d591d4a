// Where the page gets its data: from the scheduler, or in a report from the file itself.

// The fields of the arrays that model/rows.py and the journal's `Usage` are sent as.
const TASK_FIELDS = ["key", "kind", "verdict", "reasons", "needs", "outputs", "recipe", "attempt", "flags", "request"];
const ATTEMPT_FIELDS = ["run", "usage", "cause", "reasons", "commands", "is_restored"];
const USAGE_FIELDS = ["started", "wall", "cpu", "peak_memory", "read", "written", "host", "cluster", "job", "cpus", "memory", "walltime"];
const WORST_FIRST = ["broken", "missing", "failed", "stale", "waiting", "up to date", "input"];

function named(fields, values) {
  const object = {};
  fields.forEach((field, index) => (object[field] = values[index]));
  return object;
}

function readAttempt(values) {
  if (!values) return null;
  const attempt = named(ATTEMPT_FIELDS, values);
  attempt.usage = named(USAGE_FIELDS, attempt.usage);
  return attempt;
}

function readTable(sent) {
  const tasks = sent.tasks.map((values) => named(TASK_FIELDS, values));
  const fileNames = (task) => task.outputs.map(([name]) => name).join(" ");
  for (const task of tasks) {
    task.attempt = readAttempt(task.attempt);
    const inputs = task.needs.map((place) => fileNames(tasks[place]));
    const further = task.recipe == null ? [] : sent.recipes[task.recipe].used.map(([, name]) => name);
    task.searched = [task.key, fileNames(task), ...inputs, ...further].join(" ").toLowerCase();
  }
  const worstFirst = WORST_FIRST.flatMap((verdict) => tasks.filter((task) => task.verdict === verdict));
  return { ...sent, tasks, worstFirst, byKey: new Map(tasks.map((task) => [task.key, task])), lineages: Object.create(null) };
}

class FrozenSource {
  isLive = false;
  lost = "";

  constructor(frozen) {
    this.frozen = frozen;
  }

  news() {
    const { name, written, runs } = this.frozen;
    const chosen = route.view === "run" && route.subject;
    const run = runs.find((one) => !chosen || one.id === chosen);
    return { name, now: written, runs, run, live: runs.filter(isLive), cron: [], left_out: [], is_recent: true };
  }

  overview = () => this.frozen.overview;
  table = () => (this.known ??= readTable(this.frozen.table));
  task = (key) => ({ log: this.frozen.logs[key] });
  ended = () => ({});
  start() {}
  refresh() {}
}

const POLL_MS = 300;
const PATIENCE_MS = 5000;

class LiveSource {
  isLive = true;
  /** What to tell the reader, while the scheduler does not answer. */
  lost = "";
  /** For each kind of data, the last answer and the question that it answers. */
  answers = new Map();
  asking = new Set();

  async start() {
    for (;;) {
      if (!document.hidden) await this.refresh();
      await new Promise((resolve) => setTimeout(resolve, this.lost ? 2000 : POLL_MS));
    }
  }

  async request(path, options = {}) {
    const response = await fetch(path, options);
    if (response.status === 403) throw new Error("expired");
    return response.json();
  }

  newsPath(further = []) {
    if (!route.project) return "data/projects";
    const wants = [...further, { run: "", history: "history" }[route.view] ?? "verdicts"];
    const run = route.view === "run" ? route.subject : "";
    return `data/${route.project}/news?${new URLSearchParams({ run, wants })}`;
  }

  async refresh(further = []) {
    const question = this.newsPath();
    try {
      const value = await this.request(this.newsPath(further), { signal: AbortSignal.timeout(PATIENCE_MS) });
      this.answers.set("news", { question, value, project: route.project });
      this.lost = "";
      this.heard = value.now ?? this.heard;
    } catch (error) {
      const since = this.heard ? ` This is how things stood at ${when(this.heard)}.` : "";
      this.lost = error.message === "expired"
        ? `The scheduler has been restarted, and has a new link. \`greenpipe scheduler status\` prints it.${since}`
        : `The connection to the scheduler is lost. Runs go on without it.${since}`;
    }
    draw();
  }

  news() {
    const answer = this.answers.get("news");
    return answer?.question === this.newsPath() ? answer.value : null;
  }

  /** Return the last answer about `subject`, and fetch a new one unless it is of this `version`. */
  kept(kind, subject, version, read = (value) => value) {
    const question = `data/${route.project}/${kind}${subject}`;
    const answer = this.answers.get(kind);
    const isAnswered = answer?.question === question;
    if (version && !(isAnswered && answer.version === version) && !this.asking.has(kind) && !this.lost) {
      this.asking.add(kind);
      this.request(question)
        .then((value) => this.answers.set(kind, { question, version, value: read(value) }))
        .then(() => this.asking.delete(kind) && draw(), () => this.asking.delete(kind));
    }
    return isAnswered ? answer.value : null;
  }

  /** Say whether what is shown is from the scheduler's latest check. */
  hasLatest = () => this.answers.get("overview")?.version === this.news()?.check?.version;
  overview = () => this.kept("overview", "", this.news()?.check?.version);
  table = () => this.overview() && this.kept("table", "", this.news().check?.version, readTable);

  ended() {
    const secondsBetween = 1 + (this.table()?.tasks.length ?? 0) / 10000;
    return this.kept("ended", "", Math.floor(this.heard / secondsBetween)) ?? {};
  }

  task(key) {
    const read = (value) => ({ ...value, attempt: readAttempt(value.attempt) });
    return this.kept("task", `?${new URLSearchParams({ key })}`, this.heard, read);
  }

  async control(action, run) {
    const path = action === "unpause" ? "api/unpause" : `data/${route.project}/${action}?${new URLSearchParams({ run })}`;
    const answer = await this.request(path, { method: "POST", referrerPolicy: "same-origin" }).catch(() => ({ error: "The scheduler did not answer." }));
    ui.error = answer.error ?? "";
    await this.refresh();
  }
}
