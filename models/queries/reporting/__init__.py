"""What `status`, `why`, exports and metrics read."""
