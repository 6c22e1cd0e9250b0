"""Operations that return a new GraphFrame: selection, grouping, reshaping and derivation."""
