"""Simulated vendor libraries, and PyTorch platforms that launch work on them.

No part of this has been compared with a real device: it follows the vendors' documents and source.
"""
