# Build with: mkdocs build --strict -f .mkdocs.yml
site_name: sklearn_losses
site_description: scikit-learn linear models and MLPs with a pluggable loss
use_directory_urls: false # the built site also opens from disk
exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]

nav:
  - Start: index.md
  - Guide:
      - Choosing a loss: choosing-a-loss.md
      - Probabilities: probabilities.md
      - Counts, prices and intervals: counts-prices-intervals.md
      - Standard errors: standard-errors.md
      - A scorecard: scorecard.md
      - Searching over losses: searching.md
      - Your own loss: own-loss.md
      - Plots: plots.md
      - Networks: networks.md
      - Embeddings: embeddings.md
      - From scikit-learn: from-scikit-learn.md
      - Dask: dask.md
      - Saving and serving: serving.md
  - Reference:
      - Solvers: solvers.md
      - Mathematics: mathematics.md
      - Data and limits: data-and-limits.md
      - Performance: performance.md
      - API: api.md
      - Architecture: architecture.md
      - Changelog: changelog.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
