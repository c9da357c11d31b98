"""Makes sure that what is owed happens, though any event may be lost. README.md says how."""
