"""What all the rest runs on: threads, progress, random numbers, ranks and argument checks."""
