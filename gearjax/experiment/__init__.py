"""Plans a study, trains and tests what its run directory lacks, and saves it."""
