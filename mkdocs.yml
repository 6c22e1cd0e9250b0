site_name: perfgrove
theme:
  name: material
  font: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [analysis]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            heading_level: 3
            filters: ["!^_"]
nav:
  - index.md
  - hatchet-thicket.md
  - Basics: [reading.md, model.md, design.md, hotspots.md, results.md]
  - Data: [operations.md, joining.md, storing.md, privacy.md]
  - Comparisons: [comparing.md, statistics.md, variants.md, machines.md, mpi.md, clusters.md]
  - Kernel limits: [roofline.md, topdown.md]
  - Regressions: [regressions.md, nightly.md, ci.md, history.md, gate-method.md]
  - Charts and pages: [charts.md, figures.md, explorer.md, report.md]
  - More sources: [traces.md, gpu.md, cpu-profilers.md, other-profilers.md, roofline-sources.md]
  - Recording: [regions.md, counting.md, measuring-roofs.md, sweeps.md]
  - Scale: [scale.md, speed.md, limits.md]
  - api.md
  - architecture.md
