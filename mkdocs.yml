# Built by Zensical: `make docs`.
site_name: dncm
site_description: Train neural machines from examples plus partial execution traces.

theme:
  font: false # the site loads nothing from the network
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [assets/tables.css]

extra:
  polyfills:
    # Search under file:// needs this shim. Without a local copy, the offline plugin loads it from a CDN.
    - assets/iframe-worker.js

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "^__call__$"]
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }

nav:
  - Home: index.md
  - Tutorial: tutorial/first-task.md
  - How-to guides:
      - how-to/custom-task.md
      - how-to/example-files.md
      - how-to/few-traces.md
      - how-to/sweeps.md
      - how-to/nram-proof.md
      - how-to/custom-machine.md
      - how-to/custom-training-method.md
  - Reference:
      - reference/cli.md
      - reference/settings.md
      - reference/formats.md
      - reference/verdicts.md
      - reference/teachers.md
      - reference/glossary.md
      - Machines and tasks:
          - reference/ntm.md
          - reference/nram.md
          - reference/npi.md
          - reference/baselines.md
          - reference/chomsky.md
      - Measurements:
          - reference/results.md
          - reference/speed.md
      - Python API:
          - reference/api/index.md
          - reference/api/training.md
          - reference/api/models.md
          - reference/api/experiments.md
          - reference/api/tasks.md
          - reference/api/hints.md
          - reference/api/ntm.md
          - reference/api/nram.md
          - reference/api/npi.md
          - reference/api/machines.md
          - reference/api/protocols.md
          - reference/api/training-methods.md
          - reference/api/errors.md
  - Explanation:
      - explanation/training-methods.md
      - explanation/imitation.md
      - explanation/soundness.md
      - explanation/claims.md
      - explanation/papers.md
      - explanation/performance.md
      - explanation/architecture.md
