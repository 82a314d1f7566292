// Searches all of a scene's events, also those that are folded away or were dropped for size.
const isInStep = (scene, start, time) => start < scene.length && (start + time > 0 || start >= 0);
const indicesOf = (row, test) => [...row.name.keys()].filter(test);

// Some of a row's events, with times from another origin. One kind stands for a whole row.
function pick(row, indices, origin = 0) {
  const picked = (key, values) => !Array.isArray(values) || key === "kind" && values.length === 1 ? values
    : indices.map(index => key === "start" || key === "launched" ? values[index] - origin : values[index]);
  return Object.fromEntries(Object.entries(row).map(([key, values]) => [key, picked(key, values)]));
}

// A scene around one of the steps that it holds.
function cutTo(whole, stretch) {
  const [from, to] = stretch.window.map(ns => ns + stretch.origin);
  const within = row => indicesOf(row, index => row.start[index] <= to && row.start[index] + row.time[index] >= from);
  const rows = whole.rows.map(row => pick(row, within(row), stretch.origin)).filter(row => row.start.length);
  return { ...whole, ...stretch, rows, whole, isTypical: stretch === whole };
}

// Returns a test of a row's event. A query in quotes is a whole name.
function matcher(scene, query) {
  const [, exact] = query.match(/^"(.+)"$/) ?? [], name = exact ?? query;
  const texts = scene.texts.map(text => text.toLowerCase()), holds = texts.map(text => exact ? text === name : text.includes(name));
  if (Object.hasOwn(scene.spellings, name)) for (const number of scene.spellings[name]) holds[number] = true;
  return (row, index) => row.isSearched === false
    ? row.label === "Steps" && texts[row.name[index]].split(",")[0] === name
    : holds[row.name[index]] || holds[row.full?.[index]] || texts[row.category?.[index]] === name;
}

// Tables add shapes and places to a name, so words go from the end until the trace has the rest.
function knownPart(scenes, query) {
  const isKnown = ({ whole }) => {
    const isMatch = matcher(whole, query);
    return [...whole.rows, whole.inTrace].some(row => row?.name.some((_, index) => isMatch(row, index)));
  };
  while (query && !scenes.some(isKnown)) query = query.replace(/[:,]?(^|\s+)\S*$/, "");
  return query;
}

// The matches in a row that does not show, on as few rows as keep them apart.
function unfolded(row, isMatch) {
  const rows = [];
  for (const index of indicesOf(row, index => isMatch(row, index))) {
    const free = rows.find(others => row.start[others.at(-1)] + row.time[others.at(-1)] <= row.start[index]);
    if (free) free.push(index);
    else rows.push([index]);
  }
  return rows.map(indices => pick(row, indices));
}

// In the order of time, each with the part of it that lies in the step.
function matchesIn(scene, lanes) {
  return lanes.filter(lane => lane.scene === scene).flatMap(lane => {
    const { row } = lane, isFound = index => isInStep(scene, row.start[index], row.time[index]) && scene.isMatch(row, index);
    return indicesOf(row, isFound).map(index =>
      ({ lane, index, from: Math.max(row.start[index], 0), to: Math.min(row.start[index] + row.time[index], scene.length) }));
  }).sort((a, b) => a.from - b.from);
}

// Nested ranges, and a range and its kernels, may all match, so each moment counts once.
function coveredBy(matches) {
  let reached = 0, covered = 0;
  for (const { from, to } of matches) {
    covered += Math.max(to - Math.max(from, reached), 0);
    reached = Math.max(reached, to);
  }
  return covered;
}

// Another of the first scene's steps that has a match, or else the whole trace.
function stretchWithMatch({ whole, isMatch }) {
  const found = whole.rows.map(row => pick(row, indicesOf(row, index => isMatch(row, index))));
  return [whole, ...whole.others].find(stretch =>
    found.some(row => row.start.some((start, index) => isInStep(stretch, start - stretch.origin, row.time[index]))));
}

function countWords(scene, matches) {
  const { dropped } = scene, sum = indices => indices.reduce((total, index) => total + dropped.count[index], 0);
  const lost = scene.isTypical ? sum(indicesOf(dropped, index => scene.isMatch(dropped, index))) : 0;
  const time = formatTime(coveredBy(matches)), spelt = count => count.toLocaleString("en");
  return lost ? `${spelt(matches.length + lost)} (${spelt(lost)} too short to be on this page, the rest ${time})`
    : matches.length ? `${spelt(matches.length)} (${time})` : "0";
}
