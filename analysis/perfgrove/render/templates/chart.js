// Draws a figure serialized by render/charts/embed.py, in the explorer and the report. Sizes are in CSS pixels.
const NARROW_WIDTH = 600;
const MAX_NARROW_LABEL_LENGTH = 24;
const MAX_NARROW_TICK_CHARACTERS = 44;
const MAX_LEGEND_HEIGHT = 300;
const MIN_MARGINS = 70;
const MIN_FIXED_PANELS = 6;
const PANEL_GRID_WIDTH = 860; // SCREEN_WIDTH of panels.py
const MIN_WIDTHS = { plot: 170, facet: 210, labelledCell: 38, cell: 8, labelledPoints: 620 };

const listAxes = (layout, letter) =>
  Object.keys(layout).filter((name) => name.startsWith(`${letter}axis`)).map((name) => layout[name]);

// Plotly for Python encodes a numpy array as base64, with a shape such as "3, 4".
const countColumns = (matrix) => (matrix.shape ? Number(String(matrix.shape).split(",")[1]) : matrix[0]?.length) || 0;

// Drop the leading components of a path, then the middle of the name, keeping `headLength` characters before it.
// An HTML entity is one character, and the text from the first tag on is kept.
function shortenLabel(label, headLength) {
  const [, text, markup] = String(label).match(/^([^<]*)(.*)$/s);
  let characters = text.match(/&#?\w+;|./gsu) ?? [];
  while (characters.length > MAX_NARROW_LABEL_LENGTH && characters.slice(0, -1).includes("/")) {
    characters = characters.slice(characters.indexOf("/") + 1);
  }
  if (characters.length > MAX_NARROW_LABEL_LENGTH && headLength < Infinity) {
    characters.splice(headLength, characters.length - MAX_NARROW_LABEL_LENGTH + 1, "…");
  }
  return characters.join("") + markup;
}

function compactFigure(data, layout) {
  layout.font = { ...layout.font, size: 11 };
  const hasOutsideText = data.some((trace) => trace.textposition === "outside" && trace.text);
  layout.margin = { ...layout.margin, l: Math.min(layout.margin.l, 4), r: Math.min(layout.margin.r, hasOutsideText ? 40 : 8) };
  for (const axis of listAxes(layout, "y").filter((axis) => Array.isArray(axis.ticktext))) {
    const candidates = [12, 6, 17, Infinity].map((headLength) => axis.ticktext.map((label) => shortenLabel(label, headLength)));
    axis.ticktext = candidates.find((labels) => new Set(labels).size === new Set(axis.ticktext).size) ?? axis.ticktext;
  }
  const isScatter = data.every((trace) => trace.type === "scatter");
  // A history has a date on each tick.
  for (const axis of listAxes(layout, "x").filter((axis) => Array.isArray(axis.ticktext) && !layout.meta?.panels)) {
    const count = axis.ticktext.length;
    const isCrowded = axis.ticktext.join("  ").length > MAX_NARROW_TICK_CHARACTERS;
    if (isCrowded && axis.tickangle === 0 && isScatter) {
      const keepEnds = (values) => values.filter((_, index) => index === 0 || index === count - 1);
      axis.tickvals = keepEnds(axis.tickvals);
      axis.ticktext = keepEnds(axis.ticktext).map((text) => text.replace(" ", "<br>"));
    }
  }
  // The heading of its panels starts with a path in bold.
  for (const heading of isScatter ? (layout.annotations ?? []) : []) heading.text &&= heading.text.replace(/^<b>[^<]*\//, "<b>");
  // Upright labels would run into the headings of blocks of columns.
  if (data.some((trace) => trace.type === "heatmap") && !layout.annotations?.length) {
    for (const axis of listAxes(layout, "x")) Object.assign(axis, { tickangle: "auto", autotickangles: [0, -90] });
  }
  // Cells that show their values need no colour bar.
  return data.map((trace) => (trace.type === "heatmap" && trace.texttemplate ? { ...trace, showscale: false } : trace));
}

// Return the width of the plot area below which the figure's marks and labels would overprint.
function computeMinPlotWidth(data, layout) {
  const facetColumns = new Set(listAxes(layout, "x").map((axis) => axis.domain?.[0] ?? 0)).size;
  const cellWidths = data
    .filter((trace) => trace.type === "heatmap")
    .map((trace) => {
      const [left, right] = layout[`xaxis${trace.xaxis?.slice(1) ?? ""}`]?.domain ?? [0, 1];
      const cellWidth = trace.texttemplate ? MIN_WIDTHS.labelledCell : MIN_WIDTHS.cell;
      return (countColumns(trace.z) * cellWidth) / (right - left);
    });
  const pointLabels = (layout.annotations ?? []).filter((label) => /^x\d*$/.test(label.xref ?? "x") && /^y\d*$/.test(label.yref ?? "y"));
  if (cellWidths.length) return Math.max(...cellWidths);
  const labelWidth = pointLabels.length > 4 ? MIN_WIDTHS.labelledPoints : 0;
  return Math.max(MIN_WIDTHS.plot, facetColumns > 1 ? facetColumns * MIN_WIDTHS.facet : 0, labelWidth);
}

// Move a legend that would take much of the width below the plot. Its size is estimated, since drawing can take seconds.
function placeLegend(data, layout, isNarrow) {
  const names = data.filter((trace) => trace.showlegend !== false && trace.name).map((trace) => String(trace.name));
  if (!(layout.showlegend ?? names.length > 1) || !names.length || layout.legend?.orientation === "h") return;
  const entryWidth = 50 + (isNarrow ? 6.3 : 7.3) * Math.max(...names.map((name) => name.length));
  if (!isNarrow && entryWidth < 0.36 * layout.width) return;
  const rowCount = Math.ceil(names.length / Math.max(Math.floor(layout.width / entryWidth), 1));
  const position = { xref: "container", x: 0, xanchor: "left", yref: "container", y: 0, yanchor: "bottom" };
  const title = { ...layout.legend?.title, side: "top" };
  const height = Math.min(19 * (rowCount + Boolean(title.text)) + 12, MAX_LEGEND_HEIGHT);
  layout.legend = { ...layout.legend, ...position, title, orientation: "h", maxheight: MAX_LEGEND_HEIGHT };
  layout.height += height;
}

// Plotly draws all traces again when it adjusts a margin. A wide grid of line charts has its margins from panels.py.
function fixPanelMargins(layout) {
  const grid = layout.meta?.panels;
  const [xAxes, yAxes] = ["x", "y"].map((letter) => listAxes(layout, letter));
  if (!grid || grid.panel_height || grid.cells.length < MIN_FIXED_PANELS || layout.width < PANEL_GRID_WIDTH) return;
  if (xAxes.some((axis) => axis.tickangle) || layout.legend?.orientation === "v") return;
  const labelLength = Math.max(6, ...yAxes.flatMap((axis) => axis.ticktext ?? []).map((text) => text.length));
  layout.margin = { ...layout.margin, l: 40 + 6.5 * labelLength, autoexpand: false };
  for (const axis of [...xAxes, ...yAxes]) axis.automargin = false;
}

// Draw the figure `width` wide or, if it needs more, wider. Return the final layout.
async function fitFigure(Plotly, plot, data, layout, width) {
  const isNarrow = width < NARROW_WIDTH;
  if (isNarrow) data = compactFigure(data, layout);
  const minPlotWidth = computeMinPlotWidth(data, layout);
  layout.width = Math.max(width, minPlotWidth + MIN_MARGINS);
  placeLegend(data, layout, isNarrow);
  if (!isNarrow) fixPanelMargins(layout);
  // The margins are known only after drawing, and plotly caps them in a narrow figure.
  for (let attempt = 1; ; attempt++) {
    Object.assign(plot.style, { width: `${layout.width}px`, height: `${layout.height}px` });
    await Plotly.react(plot, data, structuredClone(layout), { displaylogo: false, showSendToCloud: false });
    const deficit = minPlotWidth - plot._fullLayout._size.w;
    if (deficit < 0.1 * minPlotWidth || attempt === 3) break;
    layout.width = Math.ceil(layout.width + deficit);
  }
  plot.parentElement.classList.toggle("pg-overflowing", layout.width > width);
  return layout;
}

async function drawChart(Plotly, container, chart) {
  const { data, layout } = JSON.parse(chart.figure);
  const [title, subtitle, scrollArea, plot] = ["pg-chart-title", "pg-chart-subtitle", "pg-scroll", "pg-plot"].map(
    (className) => Object.assign(document.createElement("div"), { className }),
  );
  title.textContent = chart.title;
  subtitle.textContent = chart.subtitle;
  scrollArea.append(plot);
  container.replaceChildren(title, subtitle, scrollArea);
  let fittedWidth;
  plot.fitToWidth = (width) => {
    fittedWidth = width;
    return fitFigure(Plotly, plot, data, structuredClone(layout), width);
  };
  await plot.fitToWidth(scrollArea.clientWidth || NARROW_WIDTH);
  const resizeObserver = new ResizeObserver(() => {
    const width = scrollArea.clientWidth;
    if (!plot.isConnected) resizeObserver.disconnect();
    else if (width && Math.abs(width - fittedWidth) > 1) requestAnimationFrame(() => plot.fitToWidth(width));
  });
  resizeObserver.observe(scrollArea);
  return plot;
}
