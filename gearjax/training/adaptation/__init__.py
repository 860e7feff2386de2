"""Methods that also learn from unlabelled windows of a new condition, one to a file."""
