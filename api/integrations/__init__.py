"""A `Guard` in the shape that each agent framework asks for. Each module needs the extra of its name.

When a tool is not run, the model is told why in its place, and the agent goes on.
"""
