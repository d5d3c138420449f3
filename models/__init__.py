"""What is stored: settings, tables, the records that cross to and from them, and every SQL statement."""
