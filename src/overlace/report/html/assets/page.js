// Joins the page's controls to the timeline, and sorts its tables.
const timeline = DATA.scenes.length ? new Timeline(DATA.scenes) : null;

function showChosen() {
  const input = document.querySelector("[name=choice]:checked");
  document.querySelectorAll(".explanation").forEach((text, place) => { text.hidden = place !== Number(input.value); });
  timeline?.show(input ? decodeURIComponent(input.dataset.scene) : DATA.scenes[1]?.key);
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0], isText = heading.classList.contains("text");
  const isAscending = heading.ariaSort ? heading.ariaSort === "descending" : isText;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.ariaSort = isAscending ? "ascending" : "descending";
  const cell = row => row.cells[heading.cellIndex], number = row => Number(cell(row).dataset.number ?? -1e300);
  const order = (a, b) => isText ? cell(a).textContent.localeCompare(cell(b).textContent) : number(a) - number(b);
  body.append(...[...body.rows].sort((a, b) => isAscending ? order(a, b) : order(b, a)));
}

document.querySelectorAll("[name=choice], #step, #host-lanes").forEach(input => input.addEventListener("change", showChosen));
document.querySelectorAll("th button").forEach(button => button.addEventListener("click", () => sortBy(button.parentElement)));
showChosen();
// After Back or a reload, the browser puts the controls back as they were, later and without an event.
addEventListener("pageshow", () => setTimeout(() => {
  const isMoved = input => input.checked !== input.defaultChecked || input.type === "search" && input.value;
  if ([...document.querySelectorAll("input")].some(isMoved) || Number(byId("step")?.value)) showChosen();
}));

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const announceTheme = () => document.dispatchEvent(new Event("theme"));
prefersDark.addEventListener("change", announceTheme);
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ?? (prefersDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
  announceTheme();
});

if (timeline) {
  document.addEventListener("theme", () => timeline.retheme());
  byId("zoom-in").addEventListener("click", () => timeline.zoom(2));
  byId("zoom-out").addEventListener("click", () => timeline.zoom(0.5));
  byId("zoom-reset").addEventListener("click", () => timeline.reset());
  byId("search").addEventListener("input", () => timeline.search());
  byId("search").addEventListener("keydown", event => event.key === "Enter" && timeline.goToMatch(event.shiftKey ? -1 : 1));
  document.addEventListener("keydown", event => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
}
