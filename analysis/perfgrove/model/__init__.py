"""The data model: GraphFrame, Trace, Roofs and Result, and the operations on them."""
