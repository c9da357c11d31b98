"""Netlify's limits on a function that answers visitors, and on any function's name."""

import re

# Of Netlify's 60 s, the rest is for Node's start and for telling the visitor.
LONGEST_TIMEOUT_SECONDS = 58
# As the function gets it, which for all but text is in base64.
MAX_REQUEST_BYTES = 6_000_000
MAX_RESPONSE_BYTES = 20_000_000
# A longer body goes out in parts: Netlify takes only 6 MB of one that is not streamed.
PART_BYTES = 1_000_000
LONGEST_RATE_WINDOW_SECONDS = 180
# The rate limits that a site may have, by its plan.
RATE_RULES = {"Free": 2, "Personal": 2, "Pro": 5}
# The extension's own functions, and those that Netlify calls when something happens to the site.
RESERVED_FUNCTION = re.compile(
    r"async-workloads-.+|(deploy-(building|succeeded|failed|deleted|locked|unlocked)"
    r"|split-test-(activated|deactivated|modified)|submission-created"
    r"|identity-(validate|signup|login))(-background)?"
)
