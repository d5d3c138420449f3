"""HTTP, as a requests transport adapter with an address guard, a deadline and a size limit."""
