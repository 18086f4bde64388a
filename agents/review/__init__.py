"""The pure side of a review: what the critic is shown, how its answer is read, and what the answer earns."""
