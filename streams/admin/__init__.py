"""Topics, their settings and ACLs."""
