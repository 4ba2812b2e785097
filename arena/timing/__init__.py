"""Measuring a device: the clocks, the floor, and the launch lists that a timer replays."""
