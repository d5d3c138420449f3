"""What a process needs of its machine: clock, cores, memory, subprocesses, compression and body stores."""
