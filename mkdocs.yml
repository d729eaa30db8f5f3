site_name: longmix
site_description: Mixed models for repeated measurements on patients
use_directory_urls: false # so that the pages also open straight from disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false # the site loads nothing from the network
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
  features: [content.code.copy, navigation.footer, navigation.sections]

validation: # a strict build fails on each of these
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "!^(estimate|ranking|of|behind)$"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started: index.md
  - Choosing a model: choosing.md
  - Coming from SAS, R or WinBUGS: migrating.md
  - A trial:
      - From the file to the paper: trial.md
      - The MMRM: mmrm.md
      - slopes.md
      - subgroups.md
      - Dropout and imputation: dropout.md
      - sample-size.md
  - A registry:
      - From the file to a forecast: registry.md
      - A patient's risk: risk.md
      - centres.md
      - processes.md
      - events.md
      - prediction.md
      - validation.md
      - accuracy.md
  - A skewed marker:
      - skewed.md
      - sampling.md
      - With events, limits and centres: joining.md
      - priors.md
      - Unequal spread: spread.md
      - detection.md
      - papers/skew-t.md
  - Several markers:
      - several.md
      - papers/multivariate.md
  - Counts, stages and proportions:
      - families.md
      - zeros.md
      - ordinal.md
      - proportions.md
  - Your data:
      - data.md
      - checks.md
      - kidney.md
  - Any model:
      - formulas.md
      - fitting.md
      - diagnostics.md
      - inference.md
      - comparing.md
      - bootstrap.md
      - simulation.md
  - Sharing results:
      - Tables for Word and LaTeX: tables.md
      - plots.md
      - report.md
      - saving.md
  - Limits and speed:
      - limits.md
      - speed.md
      - installing.md
  - Mathematics:
      - methods/likelihood.md
      - methods/serial.md
      - methods/quadrature.md
      - methods/centres.md
      - methods/events.md
      - methods/sampler.md
      - methods/criteria.md
      - methods/forecasts.md
      - methods/bootstrap.md
  - Reference:
      - reference/functions.md
      - reference/results.md
      - Commands: reference/commands.md
      - reference/format.md
  - The project:
      - architecture.md
      - Changelog: changelog.md
