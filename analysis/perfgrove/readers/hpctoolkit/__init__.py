"""HPCToolkit databases."""
