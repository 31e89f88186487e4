site_name: graphcore
strict: true
use_directory_urls: false
hooks: [tools/site_pages.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

plugins: [search, offline]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start: [tutorial.md, migrating.md, deploying.md, tagging.md, pytorch.md]
  - Layers: [crf.md, lambda-layer.md, lod.md, recurrent.md, control-flow.md, images.md, detection.md]
  - Training and running: [training.md, files.md, datasets.md, onnx.md, cuda.md, distributed.md, inspecting.md]
  - Reference: [api.md, differences.md, coverage.md, performance.md, changelog.md]
  - Inside: [architecture.md, extending.md]
