"""What `dev` adds to the platform: a process for each function, and reloads."""
