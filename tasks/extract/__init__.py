"""From the bytes of a body to its text, title and links."""
