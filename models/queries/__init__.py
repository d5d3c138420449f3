"""One named statement for each change of state. docs/architecture.md gives the protocol that they follow."""
