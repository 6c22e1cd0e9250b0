"""The command line, the notebook explorer and the report."""
