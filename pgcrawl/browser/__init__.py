"""A browser node: it starts or vouches for a browser, and keeps it registered."""
