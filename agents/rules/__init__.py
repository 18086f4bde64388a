"""Compiles a policy, and checks a proposal against its schemas, CEL rules and plan gates."""
