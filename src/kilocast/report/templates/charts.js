function drawCharts(root) {
  for (const figure of root.querySelectorAll("figure")) {
    const {data, layout} = JSON.parse(figure.querySelector("script").textContent);
    // On a phone, a swipe must scroll the page and not zoom the chart.
    const staticPlot = matchMedia("(pointer: coarse)").matches;
    Plotly.newPlot(figure.querySelector(".chart"), data, layout, {responsive: true, displayModeBar: false, staticPlot});
  }
}
