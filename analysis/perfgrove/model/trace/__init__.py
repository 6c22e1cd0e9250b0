"""Event traces: spans on tracks, and their aggregation into a GraphFrame."""
