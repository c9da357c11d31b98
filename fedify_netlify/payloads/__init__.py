"""A task's payload: Fedify's encoding of it, and the schemas that the YAML declares for it."""
