"""From a GraphFrame or Trace to the tables that `render` draws."""
