"""From what people said of past actions to a graded draft of a policy change."""
