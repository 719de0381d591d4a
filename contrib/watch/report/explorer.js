// The list of tasks, and one task's record. Users' text enters the page only as text nodes.
"use strict";
const MOST_ROWS = 25, MOST_FILES = 200;
const byId = (id) => document.getElementById(id);
const table = JSON.parse(byId("table").textContent);
const files = table.files.map(([name, digest, maker]) => ({ name, digest, maker }));
const tasks = table.tasks.map(([key, state, note, place, started, wall, cpu, memory, recipe, inputs, outputs], number) => (
  { key, state, note, place, started, wall, cpu, memory, recipe, inputs, outputs, number }
));
const slowestFirst = [...tasks].sort((a, b) => b.wall - a.wall);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const link = (href, text) => Object.assign(element("a", text), { href });
const taskLink = (number) => link(`#task-${number}`, tasks[number].key);
const row = (tag, ...cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
const counted = (number) => number.toLocaleString("en");
const seconds = (value) => `${value.toLocaleString("en", { maximumSignificantDigits: 3 })} s`;
const when = (task) => (task.started ? new Date(1000 * task.started).toLocaleString("sv") : "");

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = slowestFirst.filter((task) => {
    task.text ??= [task.key, task.state, ...task.outputs.map((file) => files[file].name)].join(" ").toLowerCase();
    return words.every((word) => task.text.includes(word));
  });
  const shown = found.slice(0, MOST_ROWS);
  const cut = found.length > shown.length ? `; the ${shown.length} slowest are listed` : "";
  byId("found").textContent = `${counted(found.length)} of ${counted(tasks.length)} tasks${cut}.`;
  byId("list").replaceChildren(
    row("th", "Task", "State", "Started", "Time", "CPU", "Memory", "Where"),
    ...shown.map((task) => row(
      "td", taskLink(task.number), task.state, when(task), seconds(task.wall), seconds(task.cpu), `${task.memory} MB`, task.place,
    )),
  );
}

function fileTable(title, numbers, withMakers) {
  const cut = numbers.length > MOST_FILES ? `, of which the first ${MOST_FILES}` : "";
  const rows = numbers.slice(0, MOST_FILES).map((number) => files[number]).map(({ name, digest, maker }) => (
    row("td", name, element("code", digest), withMakers && maker >= 0 ? taskLink(maker) : "")
  ));
  const head = row("th", `${title} (${counted(numbers.length)}${cut})`, "Digest", withMakers ? "Made by" : "");
  return numbers.length ? element("table", head, ...rows) : "";
}

function follow() {
  const task = tasks[location.hash.match(/^#task-(\d+)$/)?.[1]];
  if (location.hash.startsWith("#code-")) byId(location.hash.slice(1))?.setAttribute("open", "");
  if (!task) return;
  const [code, config, further] = table.recipes[task.recipe] ?? ["", [], []];
  byId("task").replaceChildren(
    element("h3", task.key),
    element("p", [task.state, task.note, when(task), task.place].filter(Boolean).join(" · ")),
    code && element("div", "Code: ", link(`#code-${code}`, code.slice(0, 12))),
    ...config.map((line) => element("div", `Config: ${line}`)),
    ...further.map((line) => element("div", `Also: ${line}`)),
    fileTable("Inputs", task.inputs, true),
    fileTable("Outputs", task.outputs, false),
  );
  byId("task").hidden = false;
  byId("tasks").scrollIntoView();
}

byId("search").addEventListener("input", search);
addEventListener("hashchange", follow);
search();
follow();
