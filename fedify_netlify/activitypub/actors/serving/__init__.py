"""What other servers and browsers fetch of a site's actors."""
