// Sorting, filtering, search and copying. The page is complete without them.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const search = document.getElementById("search");
const counter = document.getElementById("matches");
const filters = all("select[data-filter]");
const items = all("tbody > tr, .item, .names > li, article");
const openedForUser = new Set();
let matches = [];
let current = -1;

// A node is `/decode.1/conv1/Conv`, and its module `decode.1.conv1`: either spelling finds both.
const spelled = (text) => text.toLowerCase().replace(/[/.]+/g, ".");
const lines = all("main :is(tbody > tr, li, p, article h2)").map((line) => {
  const cells = [...(line.cells ?? [line])].map((cell) => cell.textContent);
  return [line, spelled([...cells, line.title].join("\n"))];
});

function unfold(fold) {
  fold.open = true;
  openedForUser.add(fold);
}

function foldAgain() {
  for (const fold of openedForUser) fold.open = false;
  openedForUser.clear();
}

// What stays on screen for a match: all that holds it, and all of the item that it describes.
function keptFor(found) {
  const kept = new Set();
  for (const line of found) {
    for (let outer = line; outer; outer = outer.parentElement) kept.add(outer);
    const described = line.matches("p") ? line.closest(".item") : line.matches("h2") && line.closest("article");
    if (described) for (const inner of all("*", described)) kept.add(inner);
  }
  return kept;
}

function narrow() {
  const query = spelled(search.value.trim());
  const chosen = new Map(filters.map((select) => [select.dataset.filter, select.value]));
  const found = query ? lines.filter(([, text]) => text.includes(query)).map(([line]) => line) : [];
  const kept = keptFor(found);
  for (const item of items) {
    const kind = chosen.get(item.parentElement.id);
    const isOtherKind = Boolean(kind) && kind !== item.dataset.kind;
    item.classList.toggle("filtered", isOtherKind || (Boolean(query) && !kept.has(item)));
  }
  document.body.classList.toggle("searching", Boolean(query));
  matches[current]?.classList.remove("match");
  matches = found.filter((line) => !line.closest(".filtered"));
  current = -1;
  foldAgain();
  for (const line of matches) {
    for (let fold; (fold = line.closest("details:not([open])")); ) unfold(fold);
  }
  counter.value = query ? `${matches.length} ${matches.length === 1 ? "match" : "matches"}` : "";
}

function step(by) {
  if (!matches.length) return;
  const previous = matches[current];
  previous?.classList.remove("match");
  matches.sort((a, b) => (a.compareDocumentPosition(b) & Node.DOCUMENT_POSITION_FOLLOWING ? -1 : 1));
  current = (matches.indexOf(previous) + by + matches.length) % matches.length;
  matches[current].classList.add("match");
  matches[current].scrollIntoView({ block: "center" });
  if (matches.length > 1) counter.value = `${current + 1} of ${matches.length}`;
}

// The cells of a finding's table are text, such as "-3.5 dB" or "1.2 MB".
const FACTORS = { kB: 1e3, MB: 1e6, GB: 1e9, ms: 1e-3 };
function valueOf(cell) {
  if (cell.dataset.value) return Number(cell.dataset.value);
  const figure = /^([-+]?[\d,]*\.?\d+(?:e[-+]?\d+)?) ?([a-z%]*)$/i.exec(cell.textContent.trim());
  return figure ? figure[1].replaceAll(",", "") * (FACTORS[figure[2]] ?? 1) : NaN;
}

function sortBy(header) {
  const table = header.closest("table");
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const collator = new Intl.Collator("en", { numeric: true });
  const rows = [...table.tBodies[0].rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[header.cellIndex]);
    const [x, y] = [a, b].map(valueOf);
    // In either direction, numbers come before words, and blanks last.
    const kind = (cell, value) => Number.isNaN(value) + !cell.textContent;
    const order = Number.isNaN(x) ? collator.compare(a.textContent, b.textContent) : (x > y) - (x < y);
    return kind(a, x) - kind(b, y) || sign * order;
  });
  table.tBodies[0].append(...rows);
}

for (const header of all("thead th")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  button.title = "Sort";
  button.addEventListener("click", () => sortBy(header));
  header.append(button);
}
for (const button of all(".copy button")) {
  button.addEventListener("click", () => {
    // Unlike navigator.clipboard, this works on a CI server that has no HTTPS.
    getSelection().selectAllChildren(button.previousElementSibling);
    if (document.execCommand("copy")) button.textContent = "Copied";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
}
for (const select of filters) select.addEventListener("input", narrow);
search.addEventListener("input", () => {
  narrow();
  step(1);
});
search.addEventListener("keydown", (event) => {
  if (event.key === "Enter") step(event.shiftKey && current >= 0 ? -1 : 1);
});
for (const control of all(".control")) control.hidden = false;

// A link must not lead to a row that is filtered out.
for (const link of all('a[href^="#"]')) {
  link.addEventListener("click", () => {
    if (!document.getElementById(link.hash.slice(1)).closest(".filtered")) return;
    for (const control of [search, ...filters]) control.value = "";
    narrow();
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus({ preventScroll: true });
});

// After Back, the browser fills the controls again without telling them.
addEventListener("pageshow", () => setTimeout(narrow));
addEventListener("beforeprint", () => all("details:not([open])").forEach(unfold));
addEventListener("afterprint", narrow);
