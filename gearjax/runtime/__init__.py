"""The machine and the process: devices, limits, clusters, and the console."""
