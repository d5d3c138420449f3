"""Who may fetch what, and when: due times, limits, and the processes of the fleet."""
