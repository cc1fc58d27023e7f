"""The tolerance loop, and the error estimates that steer it."""
