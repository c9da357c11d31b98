"""What a site's actors do with the activities that come in."""
