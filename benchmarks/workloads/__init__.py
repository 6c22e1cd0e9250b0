"""The components of everything.py: synthetic inputs, benchmark jobs, measurement and the result table."""
