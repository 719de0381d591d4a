site_name: greenpipe
docs_dir: ../../docs
site_dir: ../../build/manual
use_directory_urls: false
hooks: [hooks.py]

# A broken link, or a page that docs/index.md does not list, stops the build.
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: readthedocs
  custom_dir: theme
  highlightjs: false  # it comes from another host
  navigation_depth: 2
  sticky_navigation: false  # it would scroll the search box out of sight
extra_css: [manual.css]

markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            docstring_style: null
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_if_no_docstring: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
