"""The process's session, one recording, and what they use of PyTorch and the vendors."""
