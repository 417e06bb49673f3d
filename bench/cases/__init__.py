"""The cases of `bench/interfaces`, and what they share."""
