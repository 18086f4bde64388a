"""Wire messages and the policy, as pydantic models. Imports nothing else of secondpass."""
