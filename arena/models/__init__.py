"""From a model to a problem, and from the best solution back into the model."""
