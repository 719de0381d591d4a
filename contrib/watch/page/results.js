// Results, each with its provenance.

function preview(result) {
  const { picture, rows, text, note } = result.preview;
  return [
    picture && h("img", { alt: result.name }),
    rows.length > 0 && table("data", rows[0], rows.slice(1)),
    text && h("pre", text),
    note && faint(note),
  ];
}

/** Pictures are put in after drawing, and only when they change. Otherwise each drawing would decode them again. */
function fillPictures() {
  for (const image of document.images) {
    const picture = source.overview()?.results.find((result) => result.name === image.alt)?.preview?.picture;
    if (picture && image.picture !== picture) image.src = image.picture = picture;
  }
}

function resultCard(result, isSure, isAlone = false) {
  const mark = isSure || result.mark !== "current" ? result.mark : "being checked";
  const content = result.preview && (result.preview.picture || result.preview.rows.length || result.preview.text || result.preview.note);
  return h("article.card.result",
    h("div.spread", h("h2", result.name), badge(mark)),
    result.cause && h("p.doubtful.toned", result.cause),
    // An old result may show what the config has since blinded or excluded, so it takes a click to see it.
    content && (mark === "current" ? preview(result) : folded(`old ${result.name}`, "Show the file as it is", () => preview(result))),
    !result.preview && result.may_open && faint("Its content is left out, because the settings may forbid it by now."),
    result.maker && h("div.spread",
      faint("Made by ", taskLink(result.maker)),
      mark === "current" && !isAlone && h("a", { href: href("result", result.name) }, "Provenance")));
}

function resultView(news, overview) {
  if (!overview) return null;
  const result = overview.results.find((one) => one.name === route.subject);
  if (!result) return card("", h("p", "There is no such result."));
  return [resultCard(result, news.is_recent, true), result.mark === "current" && provenance(result.maker)];
}

function resultsView(news, overview) {
  if (!overview) return null;
  const cards = (results) => h("div.gallery", results.map((result) => resultCard(result, news.is_recent)));
  const minor = overview.results.filter((result) => result.is_minor);
  const rest = overview.results_in_all - overview.results.length;
  return [
    problemsCard(overview.problems),
    cards(overview.results.filter((result) => !result.is_minor)),
    !overview.results.length && card("", h("p", "There are no results to show.")),
    minor.length > 0 && folded("minor", `${count(minor.length, "more file")}: other formats, deeper folders and leftovers`, () => cards(minor)),
    rest > 0 && faint(`And ${number(rest)} more. To trace one, search the tasks for its name.`),
  ];
}

/** Return a task and all that it came from, in the order in which they ran. */
function lineage(tasks, first) {
  const found = new Set([first]);
  for (const task of found) task.needs.forEach((place) => found.add(tasks[place]));
  return tasks.filter((task) => found.has(task));
}

function provenance(key) {
  const known = source.table();
  if (!known) return faint("Loading…");
  known.lineages[key] ??= describeLineage(known, lineage(known.tasks, known.byKey.get(key)));
  const { steps, inputs } = known.lineages[key];
  const inputRows = (files) => table("values", null, files.map(([name, stamp]) => [name, shortStamp(stamp)]));
  return [
    inputs.length > 0 && card(count(inputs.length, "input"), paged(`inputs ${key}`, inputs, 20, inputRows)),
    card("How it was made", [...steps].map(([family, step]) => h("div.step",
      h("h3", h("a", { href: href("tasks", `stage:${family}`) }, family), h("div.faint", count(step.tasks, "task"))),
      h("div", recipesPart(`${key} ${family}`, [...step.recipes], known.codes))))),
  ];
}

function describeLineage(known, tasks) {
  const steps = new Map();
  for (const task of tasks.filter(doesWork)) {
    const family = familyOf(task.key);
    if (!steps.has(family)) steps.set(family, { tasks: 0, recipes: new Set() });
    steps.get(family).tasks += 1;
    if (task.recipe != null) steps.get(family).recipes.add(known.recipes[task.recipe]);
  }
  return { steps, inputs: tasks.filter((task) => task.kind === "input").flatMap((task) => task.outputs) };
}

/** Show what some tasks were made with. A setting that differs among them has each of its values. */
function recipesPart(name, recipes, codes) {
  const values = new Map();
  for (const [setting, value] of recipes.flatMap((recipe) => Object.entries(recipe.values))) {
    values.set(setting, (values.get(setting) ?? new Set()).add(value));
  }
  const used = [...new Map(recipes.flatMap((recipe) => recipe.used).map((item) => [item.join(), item])).values()];
  const accepted = [...new Set(recipes.flatMap((recipe) => recipe.accepted))];
  const lines = (texts) => texts.map((text) => h("div", text));
  const valueRow = ([setting, texts]) => [setting, paged(`${name} ${setting}`, [...texts], 6, lines)];
  const usedRow = ([kind, item, stamp]) => [kind, [item, h("span.faint", ` ${shortStamp(stamp)}`)]];
  const identities = [...new Set(recipes.map((recipe) => recipe.code))].filter((identity) => codes[identity]);
  return [
    accepted.length > 0 && h("div.doubtful.toned", "These changes were accepted without a rerun:", list(accepted)),
    paged(`values ${name}`, [...values], 15, (shown) => table("values", null, shown.map(valueRow))),
    paged(`used ${name}`, used, 10, (shown) => table("values", null, shown.map(usedRow))),
    identities.map((identity) => folded(`code ${name} ${identity}`, `Code ${identity.slice(0, 12)}`, () => codePart(codes[identity]))),
  ];
}

function codePart(code) {
  const shipped = Object.entries(code.shipped).map(([name, parts]) => [name, `${count(parts, "part")} of greenpipe`]);
  return table("values", null, [...code.own, ...shipped, ...code.libraries]);
}
