// Draws timelines on a canvas. Times are nanoseconds from each scene's own step.
const KINDS = {
  step: { words: "step" },
  left_out: { words: "step left out of the figures", hatch: "\\" },
  range: { words: "range" },
  call: { words: "call" },
  wait: { words: "waiting call", hatch: "/" },
  host: { words: "host" },
  kernel: { words: "kernel" },
  copy: { words: "copy" },
  communication: { words: "communication", hatch: "|" },
  host_late: { words: "idle: the host launches late", hatch: "/" },
  blocking_call: { words: "idle: blocking calls", hatch: "\\" },
  other_stream: { words: "idle: waits for another stream", hatch: "|" },
  queued_gap: { words: "gaps between queued work" },
  unexplained: { words: "unexplained stalls", hatch: "\\" },
  level: { words: "SM occupancy, from launch shapes" },
};
const ROW = 19, AXIS = 24, BRACKET = 6;

// Three digits with their zeros, as in the page's text, or up to so many.
function formatTime(ns, digits) {
  const units = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]], rounded = Number(ns.toPrecision(digits ?? 3));
  const [unit, size] = units.find(([, size]) => Math.abs(rounded) >= size) ?? units[3];
  const value = rounded / size, hasZeros = !digits && size > 1 && Math.abs(value) < 100;
  return ns ? `${hasZeros ? value.toPrecision(3) : Number(value.toPrecision(12))} ${unit}` : "0";
}

// A canvas cannot read light-dark(), so the browser resolves it on an element.
function themeColour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

function paintOf(kind) {
  const colour = themeColour(kind), tile = document.createElement("canvas");
  const [red, green, blue] = colour.match(/[\d.]+/g).map(Number);
  const ink = 0.3 * red + 0.59 * green + 0.11 * blue > 125 ? "#101418" : "#ffffff";
  tile.width = tile.height = 8;
  const pen = tile.getContext("2d");
  pen.fillStyle = colour;
  pen.fillRect(0, 0, 8, 8);
  const line = { "/": [0, 8, 8, 0], "\\": [0, 0, 8, 8], "|": [4, 0, 4, 8] }[KINDS[kind].hatch];
  if (!line) return { fill: colour, ink };
  pen.strokeStyle = ink === "#ffffff" ? "#00000045" : "#ffffff60";
  pen.moveTo(line[0], line[1]);
  pen.lineTo(line[2], line[3]);
  pen.stroke();
  return { fill: pen.createPattern(tile, "repeat"), ink };
}

function readTheme() {
  const theme = Object.fromEntries(["page", "panel", "line", "text", "muted"].map(n => [n, themeColour(n)]));
  theme.paints = Object.fromEntries(Object.keys(KINDS).map(kind => [kind, paintOf(kind)]));
  return theme;
}

const baselineOf = ({ whole }) => whole.baseline ?? whole.length;
const kindOf = (row, index) => row.kind[row.kind.length > 1 ? index : 0];

// The first event of a row that may reach past a time.
function firstVisible(row, ns) {
  let low = 0, high = row.start.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.start[middle] < ns) low = middle + 1;
    else high = middle;
  }
  return Math.max(low - 1, 0);
}

function drawAxis(pen, view) {
  const rough = (view.to - view.from) / Math.max((view.width - view.left) / 110, 2);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => power * factor >= rough);
  pen.textAlign = "center";
  for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
    const x = Math.round(view.x(tick * step));
    pen.fillStyle = view.theme.line;
    pen.fillRect(x, AXIS - 5, 1, view.height);
    pen.fillStyle = view.theme.muted;
    if (x < view.width - 24) pen.fillText(formatTime(tick * step, 10), x, AXIS / 2 - 1);
  }
  pen.textAlign = "left";
}

function drawRow(pen, view, { scene, row, top }) {
  const isMatch = index => scene.isMatch(row, index);
  // Events under a pixel wide share one, whose strength is how much of it they cover.
  const sliver = { x: -1, covered: 0, index: 0 };
  const drawEvent = (index, left, width, strength) => {
    const height = row.level ? Math.max((ROW - 2) * row.level[index] / 100, 1) : ROW - 2;
    pen.globalAlpha = strength * (view.matches.length && !isMatch(index) ? 0.28 : 1);
    pen.fillStyle = view.theme.paints[kindOf(row, index)].fill;
    pen.fillRect(left, top + ROW - 1 - height, width, height);
    pen.fillStyle = view.theme.text;
    if (row.critical?.[index]) pen.fillRect(left, top + ROW - 3, width, 2);
  };
  const flush = () => sliver.covered && drawEvent(sliver.index, sliver.x, 1, Math.min(0.3 + sliver.covered, 1));
  for (let index = firstVisible(row, view.from); index < row.start.length && row.start[index] <= view.to; index++) {
    const left = Math.max(view.x(row.start[index]), view.left - 2);
    const right = Math.min(view.x(row.start[index] + row.time[index]), view.width + 2), width = right - left;
    if (right < view.left) continue;
    if (isMatch(index) || width >= 1) {
      drawEvent(index, left, Math.max(width - (width > 4), 1), 1);
      if (!row.level && width > 30) drawName(pen, view, captionOf(scene, row, index), kindOf(row, index), left, right, top);
      continue;
    }
    if (Math.floor(left) !== sliver.x) {
      flush();
      Object.assign(sliver, { x: Math.floor(left), covered: 0, index });
    }
    sliver.covered += width + 1e-9;
    if (row.time[index] > row.time[sliver.index]) sliver.index = index;
  }
  flush();
  pen.globalAlpha = 1;
}

// A gap's colour tells its cause, so it bears the name of its owner. A frame loses its folders.
function captionOf(scene, row, index) {
  const column = ["operator", "source", "range"].find(by => row[`${by}Percent`]?.[index] >= 50) ?? "name";
  return scene.texts[row[column][index]].replace(/^\S*\/(?=\S+\.py\()/, "");
}

function drawName(pen, view, name, kind, left, right, top) {
  const start = view.x(0), from = left < start && right > start + 30 ? start : left;
  const room = Math.floor((right - from - 9) / 6.1);
  pen.fillStyle = view.theme.paints[kind].ink;
  pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, from + 4, top + ROW / 2, right - from - 7);
}

// Veils what lies outside the step, covers what the page lacks, and marks where the baseline ends.
function drawEdges(pen, view, { scene, top, bottom }, veilTop) {
  const cover = (from, to) => {
    pen.fillRect(0, veilTop, Math.max(view.x(from), 0), bottom - veilTop);
    pen.fillRect(Math.max(view.x(to), 0), veilTop, view.width, bottom - veilTop);
  };
  pen.fillStyle = view.theme.page;
  pen.globalAlpha = 0.68;
  cover(0, scene.length);
  pen.globalAlpha = 1;
  cover(...scene.window);
  pen.fillStyle = view.theme.text;
  const end = view.x(scene.length), [first] = view.scenes, before = view.x(baselineOf(first));
  for (const x of [view.x(0), end]) pen.fillRect(x - 0.75, top, 1.5, bottom - top);
  if (scene === first || !first.isTypical) return;
  for (let y = top; y < bottom; y += 7) pen.fillRect(before - 0.5, y, 1, 4);
  const low = Math.max(Math.min(end, before), 0), high = Math.min(Math.max(end, before), view.width);
  if (high > low) pen.fillRect(low, top + 1, high - low, 1.5);
}

// Outlines an event, and joins an operation to the call that launched it.
function drawSelection(pen, view, { lane, index }) {
  const { row, top } = lane, left = view.x(row.start[index]), right = view.x(row.start[index] + row.time[index]);
  pen.strokeStyle = view.theme.text;
  pen.lineWidth = 1.5;
  pen.beginPath();
  const from = Math.max(left, -5);
  pen.rect(from - 1, top, Math.min(right, view.width + 5) - from + 2, ROW);
  if (row.call?.[index] >= 0) {
    const launched = row.launched[index];
    const caller = view.lanes.find(other => other.scene === lane.scene && ["call", "wait"].includes(kindOf(other.row, 0))
      && other.row.start[firstVisible(other.row, launched + 1)] === launched);
    if (caller) {
      pen.moveTo(view.x(launched), caller.top + ROW - 1);
      pen.lineTo(left, top);
    }
  }
  pen.stroke();
}

function drawTimeline(canvas, view) {
  const scale = window.devicePixelRatio, pen = canvas.getContext("2d");
  canvas.width = view.width * scale;
  canvas.height = view.height * scale;
  canvas.style.height = `${view.height}px`;
  pen.scale(scale, scale);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis(pen, view);
  for (const block of view.blocks) {
    pen.save();
    pen.beginPath();
    pen.rect(view.left, block.top, view.width, view.height);
    pen.clip();
    const lanes = view.lanes.filter(lane => lane.scene === block.scene);
    lanes.forEach(lane => drawRow(pen, view, lane));
    // The neighbours' names are not veiled.
    drawEdges(pen, view, block, lanes[0]?.label === "Steps" ? lanes[0].top + ROW : block.top);
    if (view.selected?.lane.scene === block.scene) drawSelection(pen, view, view.selected);
    pen.restore();
  }
  pen.fillStyle = view.theme.muted;
  for (const { label, top } of view.lanes) pen.fillText(label, 8, top + ROW / 2, view.left - 12);
}
