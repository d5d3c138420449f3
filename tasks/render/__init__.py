"""Rendering. A browser gets every response from its worker, and never touches the network itself."""
