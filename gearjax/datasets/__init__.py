"""Where recordings come from: one file for each dataset, with its own quirks."""
