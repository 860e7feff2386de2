"""Recordings, their checks, and their division into splits and windows."""
