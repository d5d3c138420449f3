"""Seeds from the command line and from files as people save them, checked before anything starts."""
