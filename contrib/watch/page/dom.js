// Making elements, and bringing the page up to date. Users' text only ever becomes text nodes, and never markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);

/** h("a.faint", {href}, "text") makes an element. Children may be nested in lists; null and false are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value !== false && value != null) element.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

/** Change `shown` to be like `wanted`, and touch nothing else, so that focus, selection and scrolling stay. */
function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) {
    shown.replaceWith(wanted);
  } else if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
  } else if (!shown.isEqualNode(wanted)) {
    const followsItsEnd = shown.matches("pre.log") && shown.scrollHeight - shown.scrollTop - shown.clientHeight < 30;
    patchAttributes(shown, wanted);
    patchChildren(shown, wanted);
    if (followsItsEnd) shown.scrollTop = shown.scrollHeight;
  }
}

function patchAttributes(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "src") shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

function patchChildren(shown, wanted) {
  const before = [...shown.childNodes];
  const after = [...wanted.childNodes];
  after.forEach((child, index) => (before[index] ? patch(before[index], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}
