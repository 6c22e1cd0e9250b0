// The front end of tab_bar.py.
function render({ model, el }) {
  const markSelectedTab = () => {
    for (const tab of el.children) tab.ariaSelected = String(tab.textContent === model.get("selected_title"));
  };
  const renderTabs = () => {
    const tabs = model.get("titles").map((title) => {
      const onclick = () => {
        model.set("selected_title", title);
        model.save_changes();
      };
      return Object.assign(document.createElement("button"), { textContent: title, role: "tab", onclick });
    });
    el.replaceChildren(...tabs);
    markSelectedTab();
  };
  el.classList.add("pg-tabs");
  el.role = "tablist";
  model.on("change:titles", renderTabs);
  model.on("change:selected_title", markSelectedTab);
  renderTabs();
}

export default { render };
