"""Plotly figures in one shared style."""
