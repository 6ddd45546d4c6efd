site_name: metbench
site_description: A benchmark for methods that predict metabolite levels from RNA-seq

theme:
  name: material
  font: false # no request to a font service
  features: [navigation.sections, content.code.copy]

nav:
  - index.md
  - Tutorial: tutorial.md
  - Benchmarking:
      - configuration.md
      - protocol.md
      - report.md
      - running.md
      - tuning.md
      - store.md
  - Data:
      - public-studies.md
      - studies.md
      - file-formats.md
      - preprocessing.md
      - isotopes.md
      - simulator.md
  - Methods:
      - extending.md
      - other-languages.md
      - covary.md
      - unitedmet.md
      - published-methods.md
      - baselines.md
      - comparators.md
      - neural-methods.md
  - Imputation and analyses:
      - impute.md
      - analyses/index.md
      - analyses/association.md
      - analyses/pathways.md
      - analyses/subtypes.md
      - analyses/survival.md
      - analyses/flux.md
      - analyses/classify.md
  - Reference:
      - api.md
      - architecture.md
      - speed.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.typing]
          options:
            docstring_style: numpy
            # griffe derives no signature for a pydantic dataclass, so it would warn about each of
            # its parameters, and the table style would show them all as required.
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_signature_annotations: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
