"""What the processes tell about their work: counts, a log of events, and traces."""
