"""What the server computes: sums over many holders, and the removal of a span."""
