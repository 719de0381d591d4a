// How a result or a task was made: its inputs, and each stage's settings, programs and code.

const MAIN_USES = ["program", "script", "file"];
const PARAMETER = /(\w+)=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,)]*)/g;

/** Return a task and all that it came from, in the order in which they ran. */
function lineage(tasks, last) {
  const found = new Set([last]);
  for (const task of found) task.needs.forEach((place) => found.add(tasks[place]));
  return tasks.filter((task) => found.has(task));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

/** Return the values that each parameter takes among these tasks. */
function parameterValues(tasks) {
  const pairs = tasks.flatMap((task) => [...task.key.matchAll(PARAMETER)]);
  return new Map([...groupBy(pairs, (pair) => pair[1])].map(([name, some]) => [name, new Set(some.map((pair) => pair[2]))]));
}

/** Say which of a stage's tasks these are, by the parameters that narrow them down: "sample=mc, year=2012". */
function describeSubset(some, all, allValues) {
  if (some.length === all.length) return "";
  const narrowed = [...parameterValues(some)].filter(([name, values]) => values.size === 1 && allValues.get(name).size > 1);
  return narrowed.map(([name, values]) => `${name}=${[...values][0]}`).join(", ") || count(some.length, "task");
}

/** Gather what some tasks of one stage were made with. A setting that differs among them has each of its values. */
function describeStep(tasks, known) {
  const byRecipe = [...groupBy(tasks.filter((task) => task.recipe != null), (task) => known.recipes[task.recipe])];
  const recipes = byRecipe.map(([recipe]) => recipe);
  const settings = byRecipe.flatMap(([recipe, some]) => Object.entries(recipe.values).map(([name, text]) => ({ name, text, some })));
  const allValues = parameterValues(tasks);
  const variants = (entries) => [...groupBy(entries, (entry) => entry.text)]
    .map(([text, alike]) => [text, describeSubset(alike.flatMap((entry) => entry.some), tasks, allValues)]);
  return {
    tasks: tasks.length,
    values: [...groupBy(settings, (entry) => entry.name)].map(([name, entries]) => [name, variants(entries)]),
    used: [...new Map(recipes.flatMap((recipe) => recipe.used).map((item) => [item.join(), item])).values()],
    accepted: [...new Set(recipes.flatMap((recipe) => recipe.accepted))],
    codes: [...new Set(recipes.map((recipe) => known.codes[recipe.code]))].filter(Boolean),
  };
}

function describeLineage(known, key) {
  const tasks = lineage(known.tasks, known.byKey.get(key));
  const families = groupBy(tasks.filter(doesWork), (task) => familyOf(task.key));
  return {
    steps: [...families].map(([family, some]) => [family, describeStep(some, known)]),
    inputs: tasks.filter((task) => task.kind === "input").flatMap((task) => task.outputs),
  };
}

const fileRows = (files) => table("values", null, files.map(([name, stamp]) => [name, shortStamp(stamp)]));

function provenance(key) {
  const known = source.table();
  if (!known?.byKey.has(key)) return faint("Loading…");
  const { steps, inputs } = (known.lineages[key] ??= describeLineage(known, key));
  return [
    inputs.length > 0 && card(count(inputs.length, "input"), paged(`inputs ${key}`, inputs, 20, fileRows)),
    card("How it was made", steps.map(([family, step]) => h("div.step",
      h("h3", h("a", { href: href("tasks", `stage:${family}`) }, family), h("div.faint", count(step.tasks, "task"))),
      h("div", stepPart(`${key} ${family}`, step))))),
  ];
}

function stepPart(name, step) {
  const lines = (variants) => variants.map(([text, where]) => h("div", text, where && h("span.where", ` for ${where}`)));
  const valueRow = ([setting, variants]) => [setting, paged(`${name} ${setting}`, variants, 6, lines)];
  const usedRow = ([kind, item, stamp]) => [kind, [item, h("span.faint", ` ${shortStamp(stamp)}`)]];
  const usedRows = (shown) => table("values", null, shown.map(usedRow));
  const main = step.used.filter(([kind]) => MAIN_USES.includes(kind));
  const rest = step.used.filter(([kind]) => !MAIN_USES.includes(kind));
  return [
    step.accepted.length > 0 && h("div.doubtful.toned", "These changes were accepted without a rerun:", list(step.accepted)),
    paged(`values ${name}`, step.values, 15, (shown) => table("values", null, shown.map(valueRow))),
    paged(`used ${name}`, main, 10, usedRows),
    step.codes.length > 0 && folded(`code ${name}`, "Code and environment",
      () => [step.codes.map(codePart), paged(`rest ${name}`, rest, 20, usedRows)]),
  ];
}

function codePart(code) {
  const shipped = Object.entries(code.shipped).map(([name, parts]) => [name, `${count(parts, "part")} of greenpipe`]);
  return table("values", null, [...code.own, ...shipped, ...code.libraries]);
}
