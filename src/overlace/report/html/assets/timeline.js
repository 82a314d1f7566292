// Zooming, searching and selecting in the timeline.
const SHORTEST_VIEW_NS = 20;

// Nested ranges, and a range and its kernels, may all match, so each moment counts once.
function coveredBy(matches) {
  let reached = 0, covered = 0;
  for (const { from, to } of matches) {
    covered += Math.max(to - Math.max(from, reached), 0);
    reached = Math.max(reached, to);
  }
  return covered;
}

class Timeline {
  constructor(scenes) {
    this.canvas = document.getElementById("timeline");
    this.details = document.getElementById("details");
    this.all = scenes;
    this.query = "";
    this.theme = readTheme();
    [this.from, this.to] = scenes[0].window;
    this.listen();
  }

  // The first scene always shows, and the one with this key under it.
  show(key) {
    this.scenes = this.all.filter((scene, place) => place === 0 || scene.key === key);
    this.blocks = [];
    this.lanes = [];
    const hasHost = document.getElementById("host-lanes").checked;
    let top = AXIS;
    for (const scene of this.scenes) {
      const block = { scene, top };
      top += HEADING;
      for (const row of scene.rows.filter(row => hasHost || !row.isHost)) {
        top += row.label && !["calls", "Python"].includes(row.label) && top > block.top + HEADING ? 3 : 0;
        this.lanes.push({ scene, row, top });
        top += ROW;
      }
      this.blocks.push({ ...block, bottom: top });
      top += 8;
    }
    this.height = top;
    const described = this.scenes.map(scene => `${scene.label}: ${formatTime(scene.length)}`);
    this.canvas.setAttribute("aria-label", `Timeline. ${described.join(". ")}.`);
    this.select(null);
    this.search(this.query);
    this.showLegend();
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
    const underlined = document.createElement("li");
    underlined.textContent = "Underlined work is on the critical path.";
    document.getElementById("legend").replaceChildren(...entries, underlined);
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
    document.getElementById("visible").value = `${formatTime(this.to - this.from)} in view`;
  }

  look(from, length) {
    const [first, last] = this.all[0].window;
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
    this.look(-1e18, 2e18);
  }

  zoomTo(event) {
    const { row } = event.lane, time = Math.max(row.time[event.index], SHORTEST_VIEW_NS);
    this.look(row.start[event.index] - 2 * time, 5 * time);
    this.select(event);
  }

  isMatch(scene, row, index) {
    // "kernel" or "host" is no search for every piece of the critical path.
    return this.query !== "" && !row.level && row.label !== "Critical path" && (scene.matching[row.name[index]] || scene.matching[row.full?.[index]]);
  }

  search(query) {
    this.query = query.trim().toLowerCase();
    for (const scene of this.scenes) scene.matching = scene.texts.map(text => text.toLowerCase().includes(this.query));
    const inScenes = this.scenes.map(scene => this.query === "" ? [] : this.matchesIn(scene));
    this.matches = inScenes.flat();
    this.shownMatch = null;
    const totals = inScenes.map(matches => `${matches.length} (${formatTime(coveredBy(matches))})`);
    const found = this.matches.length ? `Matches: ${totals.join(", then ")}` : "No match";
    document.getElementById("matches").value = this.query ? found : "";
    this.draw();
  }

  // In the order of time, each with the part of it that lies in the step.
  matchesIn(scene) {
    return this.lanes.filter(lane => lane.scene === scene).flatMap(lane => lane.row.start.flatMap((start, index) => {
      const end = start + lane.row.time[index], isInStep = start < scene.length && (end > 0 || start >= 0);
      return isInStep && this.isMatch(scene, lane.row, index)
        ? [{ lane, index, from: Math.max(start, 0), to: Math.min(end, scene.length) }] : [];
    })).sort((a, b) => a.from - b.from);
  }

  goToMatch(direction) {
    if (!this.matches.length) return;
    this.shownMatch = ((this.shownMatch ?? (direction < 0 ? 0 : -1)) + direction) % this.matches.length;
    this.zoomTo(this.matches.at(this.shownMatch));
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

  select(event) {
    this.selected = event;
    this.details.hidden = !event;
    if (!event) return;
    const { lane: { scene, row, top }, index } = event, text = column => scene.texts[row[column]?.[index]];
    const lines = [
      row.level ? `${row.level[index]}% of the warp slots` : text("name"),
      text("full") !== text("name") && text("full"),
      `${formatTime(row.time[index])}, from ${formatTime(row.start[index], 5)}`,
      text("detail"),
      text("call") && `Launched by ${text("call")}, ${formatTime(row.start[index] - row.launched[index])} earlier`,
      text("owner") && `Inside ${text("owner")}`,
      row.critical?.[index] && "On the critical path",
    ];
    this.details.replaceChildren(...lines.filter(Boolean).map(line =>
      Object.assign(document.createElement("div"), { textContent: line })));
    const { offsetWidth, offsetHeight } = this.details, x = Math.max(this.x(row.start[index]), this.left);
    this.details.style.left = `${Math.max(Math.min(x + 12, this.width - offsetWidth), 0)}px`;
    const fitsBelow = top + ROW + offsetHeight < this.height || top < offsetHeight;
    this.details.style.top = `${fitsBelow ? top + ROW + 6 : top - offsetHeight - 6}px`;
    this.draw();
  }

  walk(across, down) {
    if (!this.lanes.length) return;
    let event = this.selected ?? this.nearest(this.lanes[0], Math.max(this.from, 0));
    if (this.selected) {
      const lane = this.lanes[this.lanes.indexOf(event.lane) + down] ?? event.lane;
      const index = Math.min(Math.max(event.index + across, 0), lane.row.start.length - 1);
      event = down ? this.nearest(lane, event.lane.row.start[event.index] + 1) : { lane, index };
    }
    const start = event.lane.row.start[event.index], length = this.to - this.from;
    if (start > this.to || start + event.lane.row.time[event.index] < this.from) this.look(start - length / 2, length);
    this.select(event);
    this.details.scrollIntoView({ block: "nearest" });
  }

  listen() {
    const { canvas } = this, on = (name, handler) => canvas.addEventListener(name, handler, { passive: false });
    const leave = () => { this.select(null); this.draw(); };
    let dragged = null;
    on("wheel", event => {
      const [first, last] = this.all[0].window, isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      // With nothing left to zoom out of, the page scrolls.
      if (!isSideways && event.deltaY > 0 && this.to - this.from >= last - first) return;
      event.preventDefault();
      this.select(null);
      if (isSideways) this.pan(event.deltaX / this.width);
      else this.zoom(2 ** (-Math.max(Math.min(event.deltaY, 200), -200) / 250), this.timeAt(event.offsetX));
    });
    on("pointerdown", event => {
      dragged = event.clientX;
      canvas.setPointerCapture(event.pointerId);
      this.select(this.eventAt(event));
    });
    on("lostpointercapture", () => { dragged = null; });
    on("pointermove", event => {
      const under = dragged === null ? this.eventAt(event) : null;
      if (under) this.select(under);
      else leave();
      if (dragged === null) return;
      this.pan((dragged - event.clientX) / (this.width - this.left));
      dragged = event.clientX;
    });
    on("mouseleave", leave);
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
      this.select(this.selected);
    });
    window.addEventListener("resize", leave);
  }
}
