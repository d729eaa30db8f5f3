"""What a model says about single subjects: predictions, crossing times and their own slopes."""

DRAWS = 2048  # of a simulation, by default
