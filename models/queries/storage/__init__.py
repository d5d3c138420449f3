"""Stored responses, cookies and logins, the search index, and retention."""
