// Lays out, zooms, searches and selects in the timeline.
const SHORTEST_VIEW_NS = 20, TAP_PX = 4;
const byId = id => document.getElementById(id);
const element = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });
const DATA = JSON.parse(byId("data").textContent);
const stretchWords = stretch => [stretch.name, formatTime(stretch.length), stretch.remark].filter(Boolean).join(" · ");

function headingOf(scene, first) {
  const heading = element("p", ` · ${stretchWords(scene)} `), gained = baselineOf(first) - scene.length;
  heading.prepend(element("b", scene.label));
  if (scene.stated && scene.isTypical) heading.append(element("span", `(the figures above have ${formatTime(scene.stated)}) `, "muted"));
  if (scene !== first && gained) {
    const than = first.baseline ? ` than the baseline of ${formatTime(first.baseline)}` : first.isTypical ? "" : " than the typical step";
    heading.append("· ", element("b", `${formatTime(Math.abs(gained))} ${gained > 0 ? "shorter" : "longer"}`), `${than} `);
  }
  return heading;
}

class Timeline {
  constructor(scenes) {
    this.canvas = byId("timeline");
    this.details = byId("details");
    this.all = scenes;
    this.theme = readTheme();
    this.stretches = [scenes[0], ...scenes[0].others];
    const order = ({ step }) => step ?? Infinity;
    byId("step").append(...this.stretches.toSorted((a, b) => order(a) - order(b)).map(stretch => {
      const isTypical = stretch === scenes[0];
      return new Option(stretchWords(stretch) + (isTypical ? " · typical" : ""), this.stretches.indexOf(stretch), isTypical, isTypical);
    }));
    this.listen();
  }

  // The first scene always shows, and the one with this key under it. The controls hold all other state.
  show(key) {
    const stretch = this.stretches[byId("step").value], [first, ...others] = this.all;
    const keepsZoom = stretch === this.stretch && this.to - this.from < this.window[1] - this.window[0];
    Object.assign(this, { key, stretch });
    this.scenes = [cutTo(first, stretch), ...others.filter(scene => scene.key === key).map(scene => cutTo(scene, scene))];
    this.window = [Math.min(...this.scenes.map(scene => scene.window[0])), Math.max(...this.scenes.map(scene => scene.window[1]))];
    if (!keepsZoom) [this.from, this.to] = this.window;
    byId("headings").replaceChildren(...this.scenes.map(scene => headingOf(scene, this.scenes[0])));
    this.canvas.setAttribute("aria-label", `Timeline. ${[...byId("headings").children].map(p => p.textContent.trim()).join(". ")}.`);
    this.search();
  }

  showStretch(stretch) {
    byId("step").value = this.stretches.indexOf(stretch);
    this.show(this.key);
  }

  layOut() {
    const hasHost = byId("host-lanes").checked;
    this.blocks = [];
    this.lanes = [];
    let top = AXIS;
    this.scenes.forEach((scene, place) => {
      const heading = byId("headings").children[place];
      heading.style.top = `${top}px`;
      const block = { scene, top: top += heading.offsetHeight };
      const rows = scene.rows.flatMap(row => row.isFolded || row.thread && !hasHost ? unfolded(row, scene.isMatch) : [row]);
      top += BRACKET;
      rows.forEach((row, number) => {
        const above = rows[number - 1], opens = row.thread ? row.thread !== above?.thread : row.label !== above?.label;
        top += opens && above ? 3 : 0;
        this.lanes.push({ scene, row, top, label: opens ? row.thread || row.label : row.label === above.label ? "" : row.label });
        top += ROW;
      });
      this.blocks.push({ ...block, bottom: top });
      top += 8;
    });
    this.height = top;
  }

  showLegend() {
    const kinds = new Set(this.lanes.flatMap(lane => lane.row.kind));
    const entries = Object.keys(KINDS).filter(kind => kinds.has(kind) && kind !== "host").map(kind => {
      const entry = document.createElement("li"), swatch = document.createElement("canvas");
      swatch.width = 16;
      swatch.height = 11;
      const pen = swatch.getContext("2d");
      pen.fillStyle = this.theme.paints[kind].fill;
      pen.fillRect(0, 0, 16, 11);
      entry.append(swatch, KINDS[kind].words);
      return entry;
    });
    byId("legend").replaceChildren(...entries, element("li", "Underlined work is on the critical path."));
  }

  retheme() {
    this.theme = readTheme();
    this.showLegend();
    this.draw();
  }

  x(ns) {
    return this.left + (ns - this.from) / (this.to - this.from) * (this.width - this.left);
  }

  timeAt(x) {
    return this.from + (x - this.left) / (this.width - this.left) * (this.to - this.from);
  }

  draw() {
    this.width = this.canvas.clientWidth;
    this.left = this.width < 600 ? 70 : 112;
    drawTimeline(this.canvas, this);
    byId("visible").value = `${formatTime(this.to - this.from)} in view`;
  }

  look(from, length) {
    const [first, last] = this.window;
    const fitting = Math.min(Math.max(length, SHORTEST_VIEW_NS), last - first);
    this.from = Math.min(Math.max(from + (length - fitting) / 2, first), last - fitting);
    this.to = this.from + fitting;
    this.draw();
  }

  zoom(factor, around) {
    const chosen = this.selected?.lane.row.start[this.selected.index];
    around ??= chosen > this.from && chosen < this.to ? chosen : (this.from + this.to) / 2;
    if (factor > 1 && this.to - this.from <= SHORTEST_VIEW_NS) return;
    this.look(around - (around - this.from) / factor, (this.to - this.from) / factor);
  }

  pan(share) {
    this.look(this.from + share * (this.to - this.from), this.to - this.from);
  }

  reset() {
    this.select(null);
    [this.from, this.to] = this.window;
    this.draw();
  }

  zoomTo(event) {
    const { row } = event.lane, time = Math.max(row.time[event.index], SHORTEST_VIEW_NS);
    this.look(row.start[event.index] - 2 * time, 5 * time);
    this.select(event);
  }

  search() {
    const typed = byId("search").value.trim().toLowerCase(), query = knownPart(this.scenes, typed);
    for (const scene of this.scenes) scene.isMatch = query ? matcher(scene, query) : () => false;
    this.layOut();
    const inScenes = this.scenes.map(scene => query ? matchesIn(scene, this.lanes) : []), [first] = this.scenes;
    const [here, below] = this.scenes.map((scene, place) => countWords(scene, inScenes[place]));
    this.matches = inScenes.flat();
    this.shownMatch = null;
    this.elsewhere = query && !this.matches.length && stretchWithMatch(first);
    const part = query === typed ? "" : ` for “${byId("search").value.trim().slice(0, query.length)}”`;
    this.found = !query ? typed && "No match"
      : here !== "0" || this.matches.length ? `Matches${part}: ${here} in ${first.name}${below ? `, and ${below} below it` : ""}`
      : `No match${part} in ${first.name}. ` + (this.elsewhere ? `Enter goes to one in ${this.elsewhere.name}.` : "It is elsewhere in the trace.");
    byId("matches").value = this.found;
    this.select(null);
    this.showLegend();
    this.look(this.from, this.to - this.from);
  }

  goToMatch(direction) {
    if (this.elsewhere) this.showStretch(this.elsewhere);
    const count = this.matches.length;
    if (!count) return;
    this.shownMatch = ((this.shownMatch ?? (direction < 0 ? 0 : -1)) + direction + count) % count;
    byId("matches").value = `${this.found}. At ${this.shownMatch + 1} of ${count}.`;
    this.zoomTo(this.matches[this.shownMatch]);
    this.details.scrollIntoView({ block: "nearest" });
  }

  // The event of a lane that lies nearest to a time, and how far.
  nearest(lane, ns) {
    const { start, time } = lane.row, first = firstVisible(lane.row, ns);
    const away = index => Math.max(start[index] - ns, ns - start[index] - time[index], 0);
    const index = first + 1 < start.length && away(first + 1) < away(first) ? first + 1 : first;
    return { lane, index, away: away(index) };
  }

  eventAt({ offsetX, offsetY }) {
    const lane = this.lanes.find(({ top }) => offsetY >= top && offsetY < top + ROW);
    const event = lane && offsetX >= this.left ? this.nearest(lane, this.timeAt(offsetX)) : null;
    return event?.away <= this.timeAt(3) - this.timeAt(0) ? event : null;
  }

  // Up and down keep to `place`, the time at which the reader is, however far off a lane's nearest event lies.
  select(event, place = event && Math.max(event.lane.row.start[event.index], this.from)) {
    this.selected = event;
    this.place = place;
    this.details.hidden = !event;
    if (!event) return;
    const { lane: { scene, row, top }, index } = event, text = column => scene.texts[row[column]?.[index]];
    const owner = (words, by) => text(by) && `${words}: ${text(by)}` + (row[`${by}Percent`][index] < 100 ? ` (${row[`${by}Percent`][index]}% of the gap)` : "");
    const lines = [
      row.level ? `${row.level[index]}% of the warp slots` : text("name"),
      text("full") !== text("name") && text("full"),
      `${formatTime(row.time[index])}, from ${formatTime(row.start[index], 5)}`,
      text("detail"),
      text("call") && `Launched by ${text("call")}, ${formatTime(row.start[index] - row.launched[index])} earlier`,
      text("owner") && `Inside ${text("owner")}`,
      owner("Line", "source"),
      owner("Operator", "operator"),
      owner("Range", "range"),
      row.critical?.[index] && "On the critical path",
    ];
    this.details.replaceChildren(...lines.filter(Boolean).map(line => element("div", line)));
    const { offsetWidth, offsetHeight } = this.details, x = Math.max(this.x(row.start[index]), this.left);
    this.details.style.left = `${Math.max(Math.min(x + 12, this.width - offsetWidth), 0)}px`;
    const fitsBelow = top + ROW + offsetHeight < this.height || top < offsetHeight;
    this.details.style.top = `${fitsBelow ? top + ROW + 6 : top - offsetHeight - 6}px`;
    this.draw();
  }

  walk(across, down) {
    if (!this.lanes.length) return;
    const { selected } = this, length = this.to - this.from, place = this.place ?? Math.max(this.from, 0);
    const lane = this.lanes[this.lanes.indexOf(selected?.lane) + down] ?? selected?.lane;
    const event = !selected ? this.nearest(this.lanes[0], place + 1) : down ? this.nearest(lane, place + 1)
      : { lane, index: Math.min(Math.max(selected.index + across, 0), lane.row.start.length - 1) };
    const start = event.lane.row.start[event.index], end = start + event.lane.row.time[event.index];
    const keepsPlace = down || !selected, aim = keepsPlace ? Math.min(Math.max(place, start), end) : start;
    if (start > this.to || end < this.from || keepsPlace && (aim > this.to || aim < this.from)) this.look(aim - length / 2, length);
    this.select(event, keepsPlace ? place : undefined);
    this.details.scrollIntoView({ block: "nearest" });
  }

  listen() {
    const { canvas } = this, on = (name, handler) => canvas.addEventListener(name, handler, { passive: false });
    const leave = () => { if (this.selected) { this.select(null); this.draw(); } };
    on("wheel", event => {
      // A touchpad's pinch comes as the wheel with Ctrl, in small steps. The plain wheel is the page's.
      const zooms = event.ctrlKey || event.metaKey, isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!(zooms || isSideways || event.shiftKey)) return;
      event.preventDefault();
      this.select(null);
      if (zooms) this.zoom(2 ** Math.max(Math.min(-event.deltaY / 70, 0.6), -0.6), this.timeAt(event.offsetX));
      else this.pan((isSideways ? event.deltaX : event.deltaY) / this.width);
    });
    const pressed = new Map(); // The x of each finger, or of the mouse.
    const grip = () => { const xs = [...pressed.values()]; return [(xs[0] + xs.at(-1)) / 2, Math.max(Math.abs(xs[0] - xs.at(-1)), 20)]; };
    on("pointerdown", event => {
      if (event.button) return;
      pressed.set(event.pointerId, event.offsetX);
      canvas.setPointerCapture(event.pointerId);
      leave();
      this.select(this.eventAt(event));
    });
    for (const name of ["pointerup", "pointercancel"]) on(name, event => pressed.delete(event.pointerId));
    on("pointercancel", leave);
    on("pointermove", event => {
      if (!pressed.has(event.pointerId)) return this.eventAt(event) ? this.select(this.eventAt(event)) : leave();
      if (this.selected && Math.abs(event.offsetX - pressed.get(event.pointerId)) < TAP_PX) return;
      // What lay between the fingers stays between them.
      const [middle, spread] = grip(), held = this.timeAt(middle);
      pressed.set(event.pointerId, event.offsetX);
      const [newMiddle, newSpread] = grip(), length = (this.to - this.from) * spread / newSpread;
      this.select(null);
      this.look(held - length * (newMiddle - this.left) / (this.width - this.left), length);
    });
    on("pointerleave", event => event.pointerType === "mouse" && leave());
    on("blur", leave);
    on("dblclick", event => this.eventAt(event) ? this.zoomTo(this.eventAt(event)) : this.reset());
    on("keydown", event => {
      const zoomIn = () => this.zoom(2), zoomOut = () => this.zoom(0.5);
      const action = {
        "+": zoomIn, "=": zoomIn, w: zoomIn, "-": zoomOut, s: zoomOut, 0: () => this.reset(),
        a: () => this.pan(-0.2), d: () => this.pan(0.2), Escape: leave,
        ArrowLeft: () => this.walk(-1, 0), ArrowRight: () => this.walk(1, 0),
        ArrowUp: () => this.walk(0, -1), ArrowDown: () => this.walk(0, 1),
        Enter: () => this.selected && this.zoomTo(this.selected),
      }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
      this.select(this.selected, this.place);
    });
    window.addEventListener("resize", () => canvas.clientWidth !== this.width && this.search());
  }
}
