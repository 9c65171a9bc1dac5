// Sorting, filtering and search. The page is complete without them.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const search = document.getElementById("search");
const filters = all("select[data-filter]");
const items = all("tbody > tr, .item");
const openedBySearch = new Set();

function narrow() {
  const query = search.value.trim().toLowerCase();
  const chosen = new Map(filters.map((select) => [select.dataset.filter, select.value]));
  for (const fold of openedBySearch) fold.open = false;
  openedBySearch.clear();
  let matches = 0;
  for (const item of items) {
    const kind = chosen.get(item.parentElement.id);
    const isFound = item.textContent.toLowerCase().includes(query);
    item.hidden = !isFound || (Boolean(kind) && kind !== item.dataset.kind);
    if (!query || item.hidden) continue;
    matches += 1;
    for (let fold; (fold = item.closest("details:not([open])")); fold.open = true) {
      openedBySearch.add(fold);
    }
  }
  const found = matches === 1 ? "1 match" : `${matches} matches`;
  document.getElementById("matches").value = query ? found : "";
}

function sortBy(header) {
  const table = header.closest("table");
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const collator = new Intl.Collator("en", { numeric: true });
  const rows = [...table.tBodies[0].rows].sort((...pair) => {
    const [a, b] = pair.map((row) => row.cells[header.cellIndex]);
    const difference = a.dataset.value - b.dataset.value;
    return sign * (Number.isNaN(difference) ? collator.compare(a.textContent, b.textContent) : difference);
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
for (const control of [search, ...filters]) control.addEventListener("input", narrow);
for (const control of all(".control")) control.hidden = false;

// A link must not lead to a row that is filtered out.
for (const link of all('a[href^="#"]')) {
  link.addEventListener("click", () => {
    if (!document.getElementById(link.hash.slice(1)).hidden) return;
    for (const control of [search, ...filters]) control.value = "";
    narrow();
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
});
