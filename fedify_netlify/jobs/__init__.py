"""Jobs: the record of each task, its durable steps, and waking it. README.md says how."""
