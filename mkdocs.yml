# Zensical builds the manual from this: `make docs`. A new page in docs/ needs no line here.
site_name: fedify-netlify
site_description: Durable, ordered background work and key-value state on Netlify, from Python
site_dir: .site
theme:
  font: false
  features: [content.code.copy, navigation.indexes, navigation.footer, search.highlight]
plugins:
  - search
  - awesome-nav
validation:
  links: {not_found: warn, anchors: warn}
