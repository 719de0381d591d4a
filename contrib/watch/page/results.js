// Results, each marked current or out of date.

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
