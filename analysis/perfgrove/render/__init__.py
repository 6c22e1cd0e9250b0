"""Render plain tables as text, HTML and figures. This package does not import the model."""
