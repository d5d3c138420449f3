"""What an operator does: steering crawls, roles, restores, and SQL of their own."""
