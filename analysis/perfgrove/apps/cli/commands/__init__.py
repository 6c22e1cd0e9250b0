"""One module per command that is not generated from a study. Each defines `run_command` for typer."""
