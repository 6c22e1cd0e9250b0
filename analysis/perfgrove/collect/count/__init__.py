"""Count the operations and bytes of a program by running it under Callgrind."""
