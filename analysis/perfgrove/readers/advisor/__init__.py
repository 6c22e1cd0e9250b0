"""Intel Advisor's reports."""
