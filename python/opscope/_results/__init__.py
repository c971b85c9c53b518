"""Profiles that have been read, with their events and text tables."""
