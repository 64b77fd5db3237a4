"""Finding things in frames: motion, which crops the model gets, and the tracks that come of them."""
