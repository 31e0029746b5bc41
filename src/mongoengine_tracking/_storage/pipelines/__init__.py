"""What the server computes: the removal of a span, and the expressions that updates share."""
