"""Makes a job do what its code says, however often it is replayed. README.md says how."""
