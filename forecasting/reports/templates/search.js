// Filters tables, cards and the network by feeder name, and sorts tables. Names are only ever read as text.
const searchBox = document.getElementById("filter");
const getQuery = () => searchBox.value.trim().toLowerCase();
const hasName = (element, query) => element.textContent.toLowerCase().includes(query);
const collator = new Intl.Collator("en-GB", { numeric: true });
const feederCards = new Map([...document.querySelectorAll(".feeder")].map((card) => [card.firstElementChild.textContent, card]));

// Turns the name in `element` into a button that scrolls to the feeder's card, if it has one.
function linkToCard(element) {
  const card = feederCards.get(element.textContent);
  if (!card || element.firstElementChild) return;
  const button = Object.assign(document.createElement("button"), { type: "button", className: "link", textContent: element.textContent });
  button.onclick = () => card.scrollIntoView({ block: "center" });
  element.replaceChildren(button);
}

// Sorts `rows` in place. A number's cell has its rank, except if it is missing; those rows come last.
function sortRows(rows, index, isNumeric, sign) {
  const keys = new Map(rows.map((row) => [row, isNumeric ? sign * row.children[index].dataset.rank || Infinity : row.children[index].textContent]));
  rows.sort((a, b) => (isNumeric ? keys.get(a) - keys.get(b) || 0 : sign * collator.compare(keys.get(a), keys.get(b))));
}

function initializeTable(container) {
  const body = container.querySelector("tbody"), moreButton = container.querySelector(".more");
  const rows = [...body.children, ...container.querySelector("template").content.children];
  const headings = [...container.querySelectorAll("th")], pageRows = Number(container.dataset.pageRows);
  const showRows = (maxRows = pageRows) => {
    const query = getQuery(), matches = rows.filter((row) => hasName(row.firstElementChild, query));
    const shown = matches.slice(0, maxRows);
    shown.forEach((row) => linkToCard(row.firstElementChild));
    body.replaceChildren(...shown);
    moreButton.hidden = shown.length === matches.length;
    container.querySelector("[role=status]").textContent = shown.length === rows.length ? ""
      : query ? `${matches.length} of ${rows.length} rows match${moreButton.hidden ? "" : `; the first ${shown.length} are shown`}.`
      : `The first ${shown.length} of ${rows.length} rows.`;
  };
  headings.forEach((heading, index) => heading.addEventListener("click", () => {
    const isNumeric = heading.classList.contains("number");
    const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = isDescending ? "descending" : "ascending";
    sortRows(rows, index, isNumeric, isDescending ? -1 : 1);
    showRows();
  }));
  moreButton.addEventListener("click", () => showRows(2 * body.children.length));
  searchBox.addEventListener("input", () => showRows());
  showRows();
}

// Shows the nodes of `list` that match, with their ancestors and descendants. Returns whether any matches.
function filterTree(list, query, hasMatchingAncestor = false) {
  let hasMatch = false;
  for (const node of list.children) {
    const isMatch = hasName(node.querySelector(".name"), query), branch = node.querySelector("details");
    const hasMatchingDescendant = Boolean(branch) && filterTree(branch.lastElementChild, query, hasMatchingAncestor || isMatch);
    if (branch) {
      branch.dataset.initiallyOpen ??= branch.open;
      branch.open = query ? hasMatchingDescendant || isMatch : branch.dataset.initiallyOpen === "true";
    }
    node.hidden = !(isMatch || hasMatchingAncestor || hasMatchingDescendant);
    hasMatch ||= isMatch || hasMatchingDescendant;
  }
  return hasMatch;
}

document.querySelectorAll("#network .name").forEach(linkToCard);
document.querySelectorAll(".sortable").forEach(initializeTable);
searchBox.addEventListener("input", () => {
  const query = getQuery();
  for (const card of feederCards.values()) card.hidden = !hasName(card.firstElementChild, query);
  document.querySelectorAll("#network > ul").forEach((list) => filterTree(list, query));
});
