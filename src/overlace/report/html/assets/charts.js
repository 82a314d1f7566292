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
document.addEventListener("theme", drawCharts);
drawCharts();
