"""What users write spiders with, and the processes in which their code runs."""
