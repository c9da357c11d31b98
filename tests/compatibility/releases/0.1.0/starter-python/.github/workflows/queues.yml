name: Queues

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install -r requirements.txt pytest
      - run: fedify-netlify check
      - run: fedify-netlify export --check
      - run: python -m pytest
      - run: fedify-netlify dev --strict -- python producer.py
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm install
      - run: fedify-netlify build
