"""The parts of the opscope program that need Python."""
