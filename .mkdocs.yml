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
  - Overview: index.md
  - Start:
      - Choosing a loss: choosing-a-loss.md
      - From scikit-learn: from-scikit-learn.md
      - A scorecard: scorecard.md
  - Tasks:
      - Your own loss: own-loss.md
      - Searching over losses: searching.md
      - Probabilities: probabilities.md
      - Counts, prices and intervals: counts-prices-intervals.md
      - Standard errors: standard-errors.md
      - Networks: networks.md
      - Embeddings: embeddings.md
      - Plots: plots.md
      - Dask: dask.md
      - Saving and serving: serving.md
  - Reference:
      - Solvers: solvers.md
      - Data and limits: data-and-limits.md
      - Performance: performance.md
      - API: api.md
      - Changelog: changelog.md
  - Internals:
      - Mathematics: mathematics.md
      - Architecture: architecture.md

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
