"""Directories of snapshots that are reduced one part at a time, because their rows exceed memory."""
