"""Moving a camera around a car that the model observes only as pixels."""
