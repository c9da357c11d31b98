# The order of the site's menu. A page that is not named here takes the place of the "*".
nav:
  - index.md
  - tutorial.md
  - model.md
  - comparison.md
  - guides
  - reference
  - "*"
