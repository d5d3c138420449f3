"""Whether the system is well: its vital signs, its objectives, and a new version beside the old."""
