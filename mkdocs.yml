site_name: keras-recnn
theme: { name: readthedocs, highlightjs: false, navigation_depth: 2 }
extra_css: [site.css]
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }
markdown_extensions: [{ toc: { permalink: true } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            docstring_section_style: list
            members: false
            docstring_options: { warnings: false }
nav:
  - index.md
  - Learn: [tutorial.md, jobs.md, improving.md, keras.md]
  - Use:
      - data.md
      - training.md
      - updating.md
      - multi-label.md
      - evaluation.md
      - prediction.md
      - serving.md
      - scikit-learn.md
      - straightening.md
  - Look up: [settings.md, api.md, backbones.md]
  - Background: [method.md, benchmarks.md, studies.md, paper.md]
