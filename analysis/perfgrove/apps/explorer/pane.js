// The front end of pane.py. chart.js is prepended to this file.

const LOAD_TIMEOUT_MS = 15000;

function loadPlotly(model) {
  globalThis.perfgrovePlotly ??= new Promise((resolve, reject) => {
    model.on("msg:custom", (message, buffers) => {
      if (message.library !== "plotly") return;
      const source = ["const module = { exports: {} };", buffers[0], "\n;export default module.exports;"];
      const moduleUrl = URL.createObjectURL(new Blob(source, { type: "text/javascript" }));
      import(moduleUrl).then((loaded) => resolve(loaded.default), reject);
    });
    model.send({ request: "plotly" });
    // A restarted kernel never replies, so after the timeout another pane may repeat the request.
    const timeout = setTimeout(() => delete globalThis.perfgrovePlotly, LOAD_TIMEOUT_MS);
    model.on("msg:custom", () => clearTimeout(timeout));
  });
  return globalThis.perfgrovePlotly;
}

function linkTree(container, paths, selectNode) {
  const rows = [...container.querySelectorAll(".pg-row:not(.pg-head)")];
  rows.forEach((row, index) =>
    row.addEventListener("click", (event) => {
      const name = row.querySelector(".pg-name > span").getBoundingClientRect();
      if (row.tagName === "SUMMARY" && event.clientX < name.left) return;
      event.preventDefault();
      selectNode(paths[index], event);
    }),
  );
  return (path) => {
    rows.forEach((row, index) => row.classList.toggle("pg-marked", paths[index] === path));
    const row = rows[paths.indexOf(path)];
    const scrollArea = container.querySelector(".pg-body");
    if (!row) return;
    const offset = row.getBoundingClientRect().top - scrollArea.getBoundingClientRect().top;
    if (offset < 0 || offset > scrollArea.clientHeight - 40) {
      scrollArea.scrollTop += offset - scrollArea.clientHeight / 2;
    }
  };
}

function linkFlame(Plotly, plot, selectNode) {
  plot.on("plotly_icicleclick", ({ points, event }) => {
    if (points[0].customdata) selectNode(points[0].customdata, event);
    return false;
  });
  const defaultLine = plot.data[0].marker.line;
  const { width, color } = defaultLine;
  return (path) => {
    const mapNodes = (marked, other) =>
      plot.data.map((trace) => trace.customdata.map((nodePath) => (nodePath === path ? marked : other)));
    Plotly.restyle(plot, { "marker.line.width": mapNodes(3, width), "marker.line.color": mapNodes("#1565e0", color) });
  };
}

function render({ model, el }) {
  let highlighters = [];
  let version = 0;
  const selectNode = (path, event) => model.send({ path, is_double_click: event.detail > 1 });
  const highlightNode = () => highlighters.forEach((highlight) => highlight(model.get("marked")));

  async function renderParts() {
    const currentVersion = ++version;
    const parts = model.get("parts");
    el.dataset.drawn = "no";
    const Plotly = parts.some((part) => part.figure) ? await loadPlotly(model) : null;
    // A tab that was just opened has no width until the next frame.
    if (!el.clientWidth) await new Promise(requestAnimationFrame);
    if (currentVersion !== version) return;
    for (const plot of el.querySelectorAll(".js-plotly-plot")) {
      globalThis.perfgrovePlotly?.then((library) => library.purge(plot));
    }
    const containers = parts.map(() => document.createElement("div"));
    el.replaceChildren(...containers);
    highlighters = [];
    for (const [index, part] of parts.entries()) {
      const container = containers[index];
      if (part.figure) {
        const plot = await drawChart(Plotly, container, part);
        if (currentVersion !== version) return;
        if (plot.data[0]?.type === "icicle") highlighters.push(linkFlame(Plotly, plot, selectNode));
      } else if (part.html) {
        container.innerHTML = part.html;
        if (part.paths) highlighters.push(linkTree(container, part.paths, selectNode));
      } else {
        Object.assign(container, { textContent: part.text, className: part.css_class });
      }
    }
    highlightNode();
    el.dataset.drawn = "yes";
  }

  el.classList.add("pg-pane", "tex2jax_ignore", "mathjax_ignore");
  model.on("change:parts", renderParts);
  model.on("change:marked", highlightNode);
  renderParts();
}

export default { render };
