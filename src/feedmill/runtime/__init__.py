"""What all the rest runs on: the pool, progress, the generator, ranks and argument checks."""
