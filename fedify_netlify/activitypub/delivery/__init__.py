"""Gets an activity to other servers' inboxes."""
