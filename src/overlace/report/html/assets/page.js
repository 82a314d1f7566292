// Joins the page's controls to the timeline, and sorts its tables.
const DATA = JSON.parse(document.getElementById("data").textContent);
const timeline = DATA.scenes.length ? new Timeline(DATA.scenes) : null;
const byId = id => document.getElementById(id);

function choose(input) {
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

document.querySelectorAll("[name=choice]").forEach(input => input.addEventListener("change", () => choose(input)));
document.querySelectorAll("th button").forEach(button => button.addEventListener("click", () => sortBy(button.parentElement)));
choose(document.querySelector("[name=choice]:checked"));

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
  byId("host-lanes").addEventListener("change", () => timeline.show(timeline.scenes[1]?.key));
  byId("search").addEventListener("input", event => timeline.search(event.target.value));
  byId("search").addEventListener("keydown", event => event.key === "Enter" && timeline.goToMatch(event.shiftKey ? -1 : 1));
  document.addEventListener("keydown", event => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
}
