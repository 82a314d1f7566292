// Reads out the marks of the charts, for a pointer and for the keyboard.
for (const chart of document.querySelectorAll(".chart")) {
  const tip = document.getElementById("tip"), marksIn = element => [...element.querySelectorAll("[data-tip]")];
  const marks = marksIn(chart), series = [...chart.querySelectorAll(".series")].map(marksIn).filter(one => one.length);
  let current = marks[0];

  const hide = () => {
    document.querySelector(".chart .read")?.classList.remove("read");
    tip.textContent = "";
  };
  const read = mark => {
    if (!mark || mark.matches(".read")) return;
    hide();
    (current = mark).classList.add("read");
    tip.textContent = mark.dataset.tip;
    tip.style.left = 0; // Its width depends on the room to its right.
    const box = mark.getBoundingClientRect(), most = document.documentElement.clientWidth - tip.offsetWidth;
    const above = box.top - tip.offsetHeight - 8;
    tip.style.left = `${scrollX + Math.max(Math.min((box.left + box.right - tip.offsetWidth) / 2, most), 0)}px`;
    tip.style.top = `${scrollY + (above < 0 ? box.bottom + 8 : above)}px`;
  };
  const nearest = (among, x, y) => {
    const distances = among.map(mark => {
      const box = mark.getBoundingClientRect();
      const across = Math.max(box.left - x, 0, x - box.right), down = Math.max(box.top - y, 0, y - box.bottom);
      if (mark.matches(".box")) return across + 100 * down;
      // Along a line without dots only x counts much, as the pointer cannot aim at its corners.
      return Math.hypot(x - (box.left + box.right) / 2, mark.matches(".corner") ? down / 8 : down);
    });
    return among[distances.indexOf(Math.min(...distances))];
  };
  const along = count => marks[Math.max(Math.min(marks.indexOf(current) + count, marks.length - 1), 0)];
  const across = count => {
    const other = series[series.findIndex(one => one.includes(current)) + count], box = current.getBoundingClientRect();
    return other && nearest(other, (box.left + box.right) / 2, box.top);
  };
  const moves = {
    ArrowLeft: () => along(-1), ArrowRight: () => along(1), ArrowUp: () => across(-1), ArrowDown: () => across(1),
    PageUp: () => along(-10), PageDown: () => along(10), Home: () => marks[0], End: () => marks.at(-1),
  };

  for (const type of ["pointermove", "pointerdown"]) {
    chart.addEventListener(type, event => read(nearest(marks, event.clientX, event.clientY)));
  }
  chart.addEventListener("pointerleave", () => chart === document.activeElement || hide());
  chart.addEventListener("focus", () => read(current));
  chart.addEventListener("blur", hide);
  chart.addEventListener("keydown", event => {
    if (event.key === "Escape") hide();
    if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    read(moves[event.key]() ?? current);
  });
}
