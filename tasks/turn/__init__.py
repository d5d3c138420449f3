"""The lease on a domain: a turn's threads, its buffer of URLs, its messages, and the writer that commits them."""
