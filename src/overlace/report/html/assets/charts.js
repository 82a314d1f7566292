// Draws the charts in the theme's colours.
function drawCharts() {
  const [text, muted, line] = ["text", "muted", "line"].map(themeColour);
  const axis = { gridcolor: line, zerolinecolor: muted, automargin: true, ticklabelstandoff: 4, fixedrange: true };
  const coloured = (key, value) => key === "color" && value.map ? value.map(one => coloured(key, one))
    : key === "color" ? themeColour(value.slice(1)) : value;
  document.querySelectorAll(".chart").forEach((element, place) => {
    const { data, layout } = JSON.parse(JSON.stringify(DATA.charts[place]), coloured);
    Plotly.react(element, data, {
      showlegend: false,
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
      font: { color: text, family: "system-ui, sans-serif", size: 11.5 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      margin: { l: 10, r: 10, t: 10, b: 10 },
      paper_bgcolor: "#0000",
      plot_bgcolor: "#0000",
    }, { displayModeBar: false, responsive: true });
  });
}

// Plotly takes longer to start than the rest of the page, so it waits until a chart is seen or printed.
function startCharts() {
  if (window.Plotly) return;
  document.head.append(Object.assign(document.createElement("script"), { text: byId("plotly").text }));
  document.addEventListener("theme", drawCharts);
  drawCharts();
}
new IntersectionObserver(entries => entries.some(entry => entry.isIntersecting) && startCharts())
  .observe(document.querySelector(".charts"));
addEventListener("beforeprint", startCharts);
